//! The items of a PKGBUILD's `source`: their derivations, and the lines of bash that put them into `$srcdir`.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::path::Path;

use super::variables::{Variables, architecture};
use super::{Imported, Pkgbuild};
use crate::derivation::Pin;
use crate::http::redact;
use crate::recipe::Result;

/// drv itself unpacks the sources that have these extensions. `sources.bash` recognises other archives by content.
const ARCHIVES: &[&str] = &[
    ".tar", ".tar.gz", ".tgz", ".crate", ".tar.bz2", ".tbz", ".tbz2", ".tar.xz", ".txz", ".tar.zst", ".tzst", ".zip",
    ".whl", ".jar",
];
/// These are the extensions of single compressed files, each with the program that decompresses it.
const COMPRESSED: &[(&str, &str)] = &[(".gz", "gzip"), (".bz2", "bzip2"), (".xz", "xz"), (".zst", "zstd")];

/// One item of `source`, parsed as makepkg parses it.
pub struct Source<'a> {
    written: &'a str,
    pub file_name: &'a str,
    origin: Origin<'a>,
}

enum Origin<'a> {
    Local {
        has_wrong_sum: bool,
    },
    Download(&'a str, Pin),
    Git {
        url: &'a str,
        rev: &'a str,
    },
    /// A signature, which only makepkg itself reads.
    Signature,
}

/// How a build gets its sources.
#[derive(Default)]
pub struct Staging {
    /// These are the build's inputs, each with its key.
    pub inputs: Vec<(String, String)>,
    /// These lines of bash call the functions of `sources.bash`.
    pub script: String,
}

impl Pkgbuild {
    pub(super) fn sources<'a>(&self, variables: &'a Variables) -> Result<Vec<Source<'a>>> {
        let mut sources = Vec::new();
        let mut names = HashSet::new();
        for suffix in [String::new(), format!("_{}", architecture())] {
            for (index, written) in variables.all(&format!("source{suffix}")).iter().enumerate() {
                let sum = |kind| variables.all(&format!("{kind}sums{suffix}")).get(index).filter(|sum| *sum != "SKIP");
                let source = self.source(written, [sum("sha256"), sum("sha512")].map(|sum| sum.map(String::as_str)))?;
                let name = source.file_name;
                if crate::tree::Name::new(name).is_err() || name.contains('\n') || !names.insert(name) {
                    let message = format!("the source `{}` has no file name of its own", redact(source.written));
                    return Err(self.error(message).with_hint("give it one, as `NAME::URL`"));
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
            None if self.file.with_file_name(file_name).is_file() => {
                Origin::Local { has_wrong_sum: !has_sums(&self.file.with_file_name(file_name), sha256, sha512) }
            }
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

/// Whether a local file has the sums that the PKGBUILD gives for it, if it gives any.
fn has_sums(file: &Path, sha256: Option<&str>, sha512: Option<&str>) -> bool {
    if sha256.or(sha512).is_none() {
        return true;
    }
    let Ok(pin) = Pin::parse(sha256, sha512) else { return false };
    let mut hasher = pin.hasher();
    File::open(file).and_then(|mut file| io::copy(&mut file, &mut hasher)).is_ok() && hasher.finish() == pin
}

impl Source<'_> {
    pub fn is_git(&self) -> bool {
        matches!(self.origin, Origin::Git { .. })
    }

    /// Says how drv treats this source differently from makepkg, if it does.
    pub fn note(&self) -> Option<String> {
        let name = self.file_name;
        match self.origin {
            Origin::Signature => Some(format!("the signature `{name}` is left out; the pins stand for it")),
            Origin::Local { has_wrong_sum: true } => {
                Some(format!("`{name}` does not match its sum, so makepkg would refuse it; drv uses the file as it is"))
            }
            _ => None,
        }
    }

    /// Declares the source's derivations below `base`, and adds to `staging` what puts it into `$srcdir`.
    pub fn declare(&self, out: &mut Imported, staging: &mut Staging, base: &str, pkgbuild: &Path, extract: bool) {
        let label = self.file_name.replace(|c: char| !c.is_alphanumeric() && !"._+-".contains(c), "_");
        let name = format!("{base}/{label}");
        match &self.origin {
            Origin::Signature => return,
            Origin::Local { .. } => {
                out.table("source", &name).key("path", pkgbuild.with_file_name(self.file_name).display().to_string());
            }
            Origin::Git { url, rev } => {
                out.table("source", &name).key("git", *url).key("rev", *rev);
            }
            Origin::Download(url, pin) => {
                out.table("fetch", &name).list("urls", [url]);
                for (algorithm, hex) in pin.digests() {
                    out.key(algorithm, hex);
                }
            }
        }
        let file = staging.add_input(name.clone());
        let file_name = quote(self.file_name);
        if self.is_git() {
            staging.script += &format!("drv_copy {file} {file_name}\n");
            return;
        }
        staging.script += &format!("drv_link {file} {file_name}\n");
        if !extract {
            return;
        }
        let compressed =
            COMPRESSED.iter().find_map(|(end, program)| Some((self.file_name.strip_suffix(end)?, program)));
        if ARCHIVES.iter().any(|extension| self.file_name.ends_with(extension)) {
            let unpacked = format!("{name}/unpacked");
            out.table("source", &unpacked).key("from", &name).key("strip", 0);
            let tree = staging.add_input(unpacked);
            staging.script += &format!("drv_copy {tree} .\n");
        } else if let Some((stem, program)) = compressed {
            staging.script += &format!("{program} -dc <{file} >\"$srcdir\"/{}\n", quote(stem));
        } else {
            staging.script += &format!("drv_unpack_by_content {file} {file_name}\n");
        }
    }
}

impl Staging {
    /// Makes a derivation an input, and returns the word of bash that gives its path.
    fn add_input(&mut self, name: String) -> String {
        let key = format!("drv_source{}", self.inputs.len() + 1);
        let word = format!("\"${key}\"");
        self.inputs.push((key, name));
        word
    }
}

/// Quoting fails only for a NUL, which a bash variable cannot hold.
fn quote(text: &str) -> String {
    shlex::try_quote(text).unwrap_or_default().into_owned()
}
