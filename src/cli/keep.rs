//! `drv keep` and `drv unkeep`

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::json;

use super::flags::{RealiseFlags, RecipeFlags};
use super::{Context, Error, Result, gc, output};
use crate::realise::{StorePath, Summary};
use crate::store::{Root, RootKind};
use crate::text::ends_with_part;

/// Realise derivations, and keep their closures from collection
///
/// The pinned downloads that they were built from are kept too. What was kept under the same name before stays kept.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  drv keep rocm --set gpu_targets=gfx942")]
pub struct Args {
    /// A derivation, a store path or a result link
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,

    #[command(flatten)]
    flags: RealiseFlags,
}

/// Let what was kept be collected
#[derive(clap::Args)]
#[command(after_help = "Example:\n  drv unkeep rocm")]
pub struct UnkeepArgs {
    /// A name, for all that is kept under it; a store path or a result link, for that one. A link whose target is not
    /// kept is removed
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,

    // Keeps are found without the recipes, but a script may give `keep` and `unkeep` the same flags.
    #[command(flatten)]
    _recipes: RecipeFlags,
}

pub fn run(args: Args, cx: &Context) -> Result<()> {
    let session = args.flags.session(cx)?;
    let realised = session.realise(&args.names)?;
    for (nth, object) in realised.objects.iter().enumerate() {
        session.store.keep(realised.name(nth), object, &realised.downloads(session.store, nth)?)?;
    }
    if cx.json {
        output::json(&json!({ "paths": Summary::of(&realised, session.store, false)?.paths() }))?;
    } else {
        realised.objects.iter().try_for_each(|object| out!("{}", object.path.display()))?;
    }
    gc::keep_within_limit(cx)
}

pub fn unkeep(args: UnkeepArgs, cx: &Context) -> Result<()> {
    let store = cx.store()?;
    let roots = store.roots()?;
    let chosen = args.names.iter().map(|name| choose(&roots, name.trim())).collect::<Result<Vec<_>>>()?.concat();
    for root in &chosen {
        store.remove_root(root)?;
        note!("`{}` is no longer a root", output::printable(&root.name));
    }
    if cx.json {
        output::json(&json!({ "unkept": chosen.iter().map(|root| &root.name).collect::<Vec<_>>() }))?;
    }
    Ok(())
}

/// Returns the roots that `text` names. It is tried as a keep's name, a store path, a link, and the end of a name.
fn choose<'a>(roots: &'a [Root], text: &str) -> Result<Vec<&'a Root>> {
    let those = |kinds: &[RootKind], wanted: &dyn Fn(&Root) -> bool| {
        let found: Vec<_> = roots.iter().filter(|root| kinds.contains(&root.kind) && wanted(root)).collect();
        (!found.is_empty()).then_some(found)
    };
    let keeps = [RootKind::Keep];
    let links = [RootKind::Link, RootKind::Unseen];
    let short = StorePath::parse(text).map(|path| path.hash);
    let link = link_path(Path::new(text));
    let exact = those(&keeps, &|root| root.name == text)
        .or_else(|| those(&keeps, &|root| short.is_some_and(|short| root.needs().any(|it| it.leading() == short))))
        .or_else(|| those(&links, &|root| root.name == text || Some(&root.name) == link.as_ref()));
    if let Some(found) = exact {
        return Ok(found);
    }
    let Some(found) = those(&keeps, &|root| ends_with_part(&root.name, text)) else {
        return Err(Error::new(format!("nothing is kept as `{text}`")).hint("`drv roots` lists what is"));
    };
    match &Vec::from_iter(BTreeSet::from_iter(found.iter().map(|root| &root.name[..])))[..] {
        [_] => Ok(found),
        names => Err(Error::new(format!("`{text}` could be `{}`", names.join("` or `"))).hint("give the whole name")),
    }
}

/// Returns a link's path as its root has it, with every symlink resolved but the link itself.
fn link_path(path: &Path) -> Option<String> {
    let path = std::path::absolute(path).ok()?;
    Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?).to_string_lossy().into())
}
