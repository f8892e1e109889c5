//! Imports point down the table in `docs/architecture.md`, never up or sideways.

use std::path::Path;

/// The rows go from the top down. The last one is plumbing that every layer may use.
const LAYERS: &[&[&str]] = &[
    &["cli"],
    &["report", "bisect"],
    &["explain", "export", "doctor"],
    &["realise"],
    &["executor"],
    &["recipe", "builder"],
    &["fetch", "cache", "sandbox"],
    &["store"],
    &["archive", "patch", "http"],
    &["derivation"],
    &["tree"],
    &["limit", "text", "watch", "file"],
];

fn layer(module: &str) -> Option<usize> {
    LAYERS.iter().position(|row| row.contains(&module))
}

/// The modules that follow `crate::`, alone or in braces.
fn imports(source: &str) -> Vec<&str> {
    let paths = source.split("crate::").skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(list) => list.split(';').next().unwrap().split(',').collect(),
        None => vec![rest],
    });
    paths.filter_map(|path| path.trim().split(|c: char| !c.is_alphanumeric() && c != '_').next()).collect()
}

#[test]
fn imports_point_down() {
    assert_eq!(imports("use crate::{a, b::C};\ncrate::d::e()"), ["a", "b", "d"]);
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut checked = 0;
    for file in
        ignore::Walk::new(&src).map(Result::unwrap).filter(|file| file.path().extension() == Some("rs".as_ref()))
    {
        let module = Path::new(file.path().strip_prefix(&src).unwrap().iter().next().unwrap()).file_stem().unwrap();
        let (module, source) = (module.to_str().unwrap(), std::fs::read_to_string(file.path()).unwrap());
        let Some(own) = layer(module) else {
            assert!(["main", "fuzz"].contains(&module), "`{module}` has no row");
            continue;
        };
        for import in imports(&source).into_iter().filter(|import| *import != module) {
            assert!(layer(import).is_none_or(|other| other > own), "{} imports `{import}`", file.path().display());
            checked += 1;
        }
        let is_index = file.path().starts_with(src.join("store"));
        assert!(is_index || !source.contains("rusqlite"), "{} has SQL", file.path().display());
    }
    assert!(checked > 100, "{checked}");
}
