//! Imports an Arch PKGBUILD. It is a bash program, so drv reads its variables by evaluating it in a sandboxed build.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::Imported;
use crate::derivation::{Action, Build, Pin, Role, SYSTEM};
use crate::http::redact;
use crate::limit;
use crate::recipe::catalog::{Head, Work, ends_with_part};
use crate::recipe::error::listed;
use crate::recipe::place::Place;
use crate::recipe::syntax::document::Document;
use crate::recipe::{Error, Recipes, Result};
use crate::text::without_bom;

/// drv unpacks the sources that have these extensions. makepkg unpacks more.
const ARCHIVES: &[&str] = &[".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz", ".tar.zst", ".zip"];
/// These are the extensions of single compressed files, each with the program that decompresses it.
const COMPRESSED: &[(&str, &str)] = &[(".gz", "gzip"), (".bz2", "bzip2"), (".xz", "xz"), (".zst", "zstd")];

pub struct Pkgbuild {
    file: PathBuf,
    toolchain: String,
    /// The name of the build that evaluates it.
    pub evaluation: String,
}

struct Variables(HashMap<String, Vec<String>>);

impl Variables {
    fn all(&self, name: &str) -> &[String] {
        self.0.get(name).map_or(&[], Vec::as_slice)
    }

    fn one(&self, name: &str) -> Option<&str> {
        self.all(name).first().map(String::as_str).filter(|value| !value.is_empty())
    }
}

/// One item of `source`, parsed as makepkg parses it.
struct Source<'a> {
    written: &'a str,
    file_name: &'a str,
    origin: Origin<'a>,
}

enum Origin<'a> {
    Local,
    Download(&'a str, Pin),
    Git {
        url: &'a str,
        rev: &'a str,
    },
    /// A signature, which only makepkg itself reads.
    Signature,
}

fn architecture() -> &'static str {
    SYSTEM.trim_end_matches("-linux")
}

/// Returns a shell script that runs `program` under bash, leaving its standard input alone.
fn under_bash(program: &str) -> String {
    let program = program.split_once('\n').map_or(program, |(_lint_settings, rest)| rest);
    let needs_bash =
        "command -v bash >/dev/null || { echo 'error: a PKGBUILD needs a toolchain with bash' >&2; exit 1; }";
    let architecture = architecture();
    format!(
        "{needs_bash}\nexport CARCH={architecture} CHOST={architecture}-linux-gnu\n\
         exec bash -O extglob /dev/fd/3 3<<'BASH'\n{program}BASH\n"
    )
}

impl Pkgbuild {
    /// Adds the build that evaluates `file` to `recipes`.
    pub fn declare(recipes: &mut Recipes, file: &Path, toolchain: &str) -> Result<Self> {
        let file = if file.is_dir() { file.join("PKGBUILD") } else { file.into() };
        let bytes = Place::Disk(file.clone()).read();
        let bytes = bytes.map_err(|cause| Error::new(format!("cannot read `{}`: {cause}", file.display())))?;
        if without_bom(&bytes) != bytes || memchr::memmem::find(&bytes, b"\r\n").is_some() {
            return Err(Error::new(format!("`{}` has CRLF line ends or a byte-order mark", file.display()))
                .with_hint("bash reads neither; `dos2unix` mends the file"));
        }
        let at = Document::unread(&Place::Disk(file.clone())).entry("");
        let catalog = &mut recipes.catalog;
        let found = catalog.find(toolchain).map_err(|error| match error {
            Error::Invalid { message, .. } => Error::new(message).with_hint("`--toolchain` names one that has bash"),
            error => error,
        })?;
        let toolchain = catalog.declarations[found].head.name.clone();
        let head = Head::new("import-pkgbuild".into(), at).internal();
        let input = catalog.add(head.part("PKGBUILD"), Work::Files(Place::Disk(file.clone())), Vec::new())?;
        let inputs = vec![(Role::Toolchain, input.with(&toolchain)), (Role::Input("pkgbuild".into()), input)];
        let build = Build { script: under_bash(include_str!("evaluate.bash")), ..Build::default() };
        let evaluation = catalog.add(head, Action::Build(build.into()), inputs)?.text;
        recipes.links = recipes.catalog.link()?;
        Ok(Self { file, toolchain, evaluation })
    }

    /// Writes the recipe. `evaluated` is the evaluation's store path, and `output` is the recipe's file, if it is known.
    pub fn import(&self, recipes: &Recipes, evaluated: &Path, output: Option<&Path>) -> Result<Imported> {
        let variables = self.variables(evaluated)?;
        let names = variables.all("pkgname");
        let is_name = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_alphanumeric() || "@_+".contains(c))
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "@._+-".contains(c))
        };
        let base = variables.one("pkgbase").or(variables.one("pkgname")).unwrap_or_default();
        if names.is_empty() || !is_name(base) || !names.iter().all(|name| is_name(name)) {
            return Err(self.error("`pkgname` is missing, or is not a package's name"));
        }
        let sources = self.sources(&variables)?;
        let pkgbuild = relative(&self.file, output)?;
        let import = import_of(recipes, output)?;
        let prefix = import.as_ref().map_or(String::new(), |(name, ..)| format!("{name}/"));

        let mut out = Imported::default();
        out.comment(&format!(
            "Written by `drv import pkgbuild` from {}, whose functions the build runs.",
            pkgbuild.display()
        ));
        let Dependencies { runtime, deps, unmatched } = dependencies(recipes, &variables, &prefix);
        for (key, names) in unmatched {
            let to = if key == "depends" { "runtime" } else { "deps" };
            out.note(format!(
                "no derivation matches {} of `{key}`; add each to `{to}` or to the toolchain",
                listed(names)
            ));
        }
        for source in sources.iter().filter(|source| matches!(source.origin, Origin::Signature)) {
            out.note(format!("the signature `{}` is left out; the pins stand for it", source.file_name));
        }
        if let Some((name, key, value)) = import {
            out.table("import", name).key(key, value);
        }
        let mut inputs = vec![("pkgbuild".to_owned(), pkgbuild.display().to_string())];
        let mut script = "mkdir src pkg\n".to_owned();
        for (number, source) in (1..).zip(&sources) {
            let extract = !variables.all("noextract").iter().any(|name| name == source.file_name);
            script += &source.write(&mut out, base, number, extract, &pkgbuild, &mut inputs);
        }
        script += &under_bash(include_str!("package.bash"));

        for name in names {
            out.table("build", name);
            for (key, variable) in [("description", "pkgdesc"), ("version", "pkgver"), ("homepage", "url")] {
                if let Some(value) = variables.one(variable) {
                    out.key(key, value);
                }
            }
            if let licenses @ [_, ..] = variables.all("license") {
                out.key("license", license(licenses));
            }
            out.key("toolchain", format!("{prefix}{}", self.toolchain)).list("runtime", &runtime).list("deps", &deps);
            for (key, value) in &inputs {
                out.key(&format!("inputs.{key}"), value);
            }
            out.key("env.package", name).key("script", &script);
        }
        Ok(out)
    }

    fn error(&self, message: impl std::fmt::Display) -> Error {
        Error::new(format!("{message}\n  --> {}", self.file.display()))
    }

    fn variables(&self, evaluated: &Path) -> Result<Variables> {
        let report = evaluated.join("variables");
        // The PKGBUILD could have left a link to a file of the host's.
        if !report.symlink_metadata().is_ok_and(|report| report.is_file()) {
            return Err(self.error("the PKGBUILD exits before its end"));
        }
        let bytes = std::fs::File::open(&report).and_then(|file| limit::RECIPE_SIZE.read(file));
        let bytes = bytes.map_err(|cause| Error::Read { file: report.display().to_string(), cause })?;
        let text = String::from_utf8_lossy(&bytes);
        let mut words = text.split('\0');
        let mut variables = HashMap::<_, Vec<_>>::new();
        while let (Some(name), Some(value)) = (words.next(), words.next()) {
            variables.entry(name.to_owned()).or_default().push(value.to_owned());
        }
        Ok(Variables(variables))
    }

    fn sources<'a>(&self, variables: &'a Variables) -> Result<Vec<Source<'a>>> {
        let mut sources = Vec::new();
        let mut names = HashSet::new();
        for suffix in [String::new(), format!("_{}", architecture())] {
            for (index, written) in variables.all(&format!("source{suffix}")).iter().enumerate() {
                let sum = |kind| variables.all(&format!("{kind}sums{suffix}")).get(index).filter(|sum| *sum != "SKIP");
                let source = self.source(written, [sum("sha256"), sum("sha512")].map(|sum| sum.map(String::as_str)))?;
                if crate::tree::Name::new(source.file_name).is_err() || !names.insert(source.file_name) {
                    return Err((self
                        .error(format!("the source `{}` has no file name of its own", redact(source.written))))
                    .with_hint("give it one, as `NAME::URL`"));
                }
                sources.push(source);
            }
        }
        Ok(sources)
    }

    fn source<'a>(&self, written: &'a str, [sha256, sha512]: [Option<&str>; 2]) -> Result<Source<'a>> {
        let (name, url) = written.split_once("::").map_or((None, written), |(name, url)| (Some(name), url));
        let last = |path: &'a str| path.rsplit('/').next().unwrap_or_default();
        let mut file_name = name.unwrap_or_else(|| last(url));
        let shown = redact(url);
        let unpinned = |hint: String| self.error(format!("the source `{shown}` is not pinned")).with_hint(hint);
        let origin = match url.split_once("://").and_then(|(scheme, _)| scheme.split('+').next()) {
            None if self.file.with_file_name(file_name).is_file() => Origin::Local,
            None => return Err(self.error(format!("the source `{file_name}` is not beside the PKGBUILD"))),
            Some("git") => {
                let parts: Vec<_> = url.trim_start_matches("git+").split(['#', '?']).collect();
                let url = parts[0].trim_end_matches('/');
                file_name = name.unwrap_or_else(|| last(url).split(".git").next().unwrap_or_default());
                let rev = parts.iter().find_map(|part| part.strip_prefix("commit="));
                let rev = rev.filter(|rev| crate::recipe::declare::upstream::is_commit(rev)).ok_or_else(|| {
                    unpinned(format!(
                        "end it in `#commit=` and a full hash; `git ls-remote {}` gives those",
                        redact(url)
                    ))
                })?;
                Origin::Git { url, rev }
            }
            Some("http" | "https" | "file") if sha256.or(sha512).is_some() => {
                let pin =
                    Pin::parse(sha256, sha512).map_err(|error| self.error(format!("the source `{shown}`: {error}")))?;
                Origin::Download(url, pin)
            }
            Some(_) if [".sig", ".sign", ".asc"].iter().any(|end| file_name.ends_with(end)) => Origin::Signature,
            Some("http" | "https" | "file") => {
                return Err(unpinned(format!(
                    "it needs an item in `sha256sums` or `sha512sums`; `drv hash {shown}` gives one"
                )));
            }
            Some(scheme) => {
                return Err((self.error(format!("drv cannot fetch the source `{shown}` by `{scheme}`")))
                    .with_hint("use an `https` or `git` source"));
            }
        };
        Ok(Source { written, file_name, origin })
    }
}

impl Source<'_> {
    /// Declares the source, adds it to `inputs`, and returns the lines that put it into `$srcdir` as makepkg would.
    fn write(
        &self,
        out: &mut Imported,
        base: &str,
        number: usize,
        extract: bool,
        pkgbuild: &Path,
        inputs: &mut Vec<(String, String)>,
    ) -> String {
        let name =
            format!("{base}/{}", self.file_name.replace(|c: char| !c.is_alphanumeric() && !"._+-".contains(c), "_"));
        let quoted = |file_name| shlex::try_quote(&format!("src/{file_name}")).unwrap_or_default().into_owned();
        let key = format!("source{number}");
        let path = quoted(self.file_name);
        match &self.origin {
            Origin::Signature => return String::new(),
            Origin::Local => {
                _ = out
                    .table("source", &name)
                    .key("path", pkgbuild.with_file_name(self.file_name).display().to_string())
            }
            Origin::Git { url, rev } => _ = out.table("source", &name).key("git", *url).key("rev", *rev),
            Origin::Download(url, pin) => {
                out.table("fetch", &name).list("urls", &[url]);
                for (algorithm, hex) in pin.digests() {
                    out.key(algorithm, hex);
                }
            }
        }
        inputs.push((key.clone(), name.clone()));
        if let Origin::Git { .. } = self.origin {
            return format!("cp -RP --preserve=timestamps \"${key}\" {path}; chmod -R u+w {path}\n");
        }
        let link = format!("ln -s \"${key}\" {path}\n");
        let compressed =
            COMPRESSED.iter().find_map(|(end, program)| Some((self.file_name.strip_suffix(end)?, program)));
        if extract && ARCHIVES.iter().any(|ending| self.file_name.ends_with(ending)) {
            out.table("source", &format!("{name}/unpacked")).key("from", &name).key("strip", 0);
            inputs.push((format!("unpacked{number}"), format!("{name}/unpacked")));
            format!("{link}cp -RP --preserve=timestamps \"$unpacked{number}/.\" src; chmod -R u+w src\n")
        } else if let Some((stem, program)) = compressed.filter(|_| extract) {
            format!("{link}{program} -dc <\"${key}\" >{}\n", quoted(stem))
        } else {
            link
        }
    }
}

#[derive(Default)]
struct Dependencies<'a> {
    runtime: Vec<String>,
    deps: Vec<String>,
    /// These packages match no derivation. The key is the PKGBUILD's variable that names them.
    unmatched: BTreeMap<&'static str, Vec<&'a str>>,
}

/// Maps packages to derivations. Only builds and merges match, since a source called `zlib` is not an installed zlib.
fn dependencies<'a>(recipes: &Recipes, variables: &'a Variables, prefix: &str) -> Dependencies<'a> {
    let all = recipes.catalog.declarations.iter();
    let installed = all.filter(|declared| matches!(declared.action(), Some(Action::Build(_) | Action::Merge(_))));
    let installed: Vec<_> = installed.map(|declared| declared.head.name.as_str()).collect();
    let mut found = Dependencies::default();
    for key in ["depends", "makedepends", "checkdepends"] {
        for written in variables.all(key).iter().chain(variables.all(&format!("{key}_{}", architecture()))) {
            let package = written.split(['<', '=', '>']).next().unwrap_or_default();
            let matches: Vec<_> = installed.iter().filter(|name| ends_with_part(name, package)).collect();
            let Some(name) =
                matches.iter().find(|name| ***name == package).or(matches.first().filter(|_| matches.len() == 1))
            else {
                found.unmatched.entry(key).or_default().push(written);
                continue;
            };
            (if key == "depends" { &mut found.runtime } else { &mut found.deps }).push(format!("{prefix}{name}"));
            // An Arch package holds its headers, which an imported TheRock artifact keeps apart.
            found.deps.extend(recipes.catalog.get(&format!("{name}/dev")).map(|_| format!("{prefix}{name}/dev")));
        }
    }
    found
}

/// Converts Arch's list of licences, all of which apply, to an SPDX expression. `custom:NAME` becomes a `LicenseRef`.
fn license(licenses: &[String]) -> String {
    let terms = licenses.iter().map(|license| match license.strip_prefix("custom") {
        Some(_) => format!("LicenseRef-{}", license.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-")),
        None if license.contains(" OR ") && licenses.len() > 1 => format!("({license})"),
        None => license.clone(),
    });
    terms.collect::<Vec<_>>().join(" AND ")
}

/// Returns the name, key and value of the import through which the recipe at `output` sees `recipes`. It needs none
/// if it is in their directory.
fn import_of(
    recipes: &Recipes,
    output: Option<&Path>,
) -> Result<Option<(&'static str, &'static str, toml_edit::Value)>> {
    let Place::Disk(path) = &recipes.place else { return Ok(Some(("builtin", "builtin", true.into()))) };
    let joins = |file: &Path| real(file).is_ok_and(|file| file.parent() == path.canonicalize().ok().as_deref());
    if path.is_dir() && output.is_none_or(joins) {
        return Ok(None);
    }
    Ok(Some(("base", "file", relative(path, output)?.display().to_string().into())))
}

/// Returns the path of `file` relative to the recipe at `output`, with a leading dot. Without `output` it is absolute.
fn relative(file: &Path, output: Option<&Path>) -> Result<PathBuf> {
    let to = real(file)?;
    let Some(output) = output else { return Ok(to) };
    let mut from = real(output)?;
    from.pop();
    let shared = to.iter().zip(&from).take_while(|(a, b)| a == b).count();
    let up = from.iter().skip(shared).map(|_| "..".as_ref());
    let start = (from.iter().count() == shared).then_some(".".as_ref());
    Ok(start.into_iter().chain(up).chain(to.iter().skip(shared)).collect())
}

/// Returns an absolute path with no symlink among its directories, which need not exist yet.
fn real(path: &Path) -> Result<PathBuf> {
    let path =
        std::path::absolute(path).map_err(|cause| Error::new(format!("cannot find `{}`: {cause}", path.display())))?;
    let mut dirs = path.ancestors().skip(usize::from(!path.is_dir()));
    let found = dirs.find_map(|dir| Some(dir.canonicalize().ok()?.join(path.strip_prefix(dir).ok()?)));
    Ok(found.map_or(path.clone(), |found| found.components().collect()))
}
