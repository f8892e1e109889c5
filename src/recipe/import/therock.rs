//! Imports one of TheRock's CI runs. Each archive becomes a pinned source, and each artifact a merge with references.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::path::Path;

use rayon::prelude::*;
use url::Url;

use super::Imported;
use crate::derivation::{Pin, PinHasher};
use crate::http::{self, Client, Request};
use crate::limit;
use crate::recipe::catalog::check_name;
use crate::recipe::declare::upstream;
use crate::recipe::error::listed;
use crate::recipe::place::Place;
use crate::recipe::syntax::document::{Document, Text};
use crate::recipe::syntax::table::Value;
use crate::recipe::{Error, Result};
use crate::text::without_bom;
use crate::watch::Watch;

/// This bucket holds the runs of TheRock's nightly releases.
pub const NIGHTLY: &str = "https://therock-nightly-artifacts.s3.amazonaws.com";
/// This bucket holds the runs of TheRock's CI.
const CI: &str = "https://therock-ci-artifacts.s3.amazonaws.com";

/// A program needs these components in order to run.
const RUNTIME_COMPONENTS: &[&str] = &["lib", "run"];
/// Each of these components becomes a derivation of its own.
const EXTRA_COMPONENTS: &[&str] = &["dev", "test", "dbg", "doc", "sys"];
/// The archives' extensions are in TheRock's order of preference.
const EXTENSIONS: [&str; 2] = [".tar.zst", ".tar.xz"];
const GENERIC: &str = "generic";
const REQUESTS_AT_ONCE: usize = 16;

/// Whether `file_name` has the form `NAME_COMPONENT_FAMILY.tar.zst`, as TheRock names its archives.
pub fn is_artifact(file_name: &str) -> bool {
    let stem = EXTENSIONS.iter().find_map(|extension| file_name.strip_suffix(extension)).unwrap_or_default();
    let [_, component, family] = stem.split('_').collect::<Vec<_>>()[..] else { return false };
    let is_component = RUNTIME_COMPONENTS.contains(&component) || EXTRA_COMPONENTS.contains(&component);
    is_component && (family == GENERIC || family.starts_with("gfx"))
}

pub struct Run<'a> {
    pub id: &'a str,
    pub families: &'a [String],
    /// This is the URL or path of the run's `ID-linux` directory, or of its parent.
    pub from: &'a str,
    pub topology: &'a Path,
}

/// A topology maps each artifact to its `artifact_deps`.
type Topology = BTreeMap<String, Vec<Text>>;

struct Archive<'a> {
    artifact: &'a str,
    component: &'a str,
    family: &'a str,
    url: Url,
    pin: Pin,
}

impl Archive<'_> {
    fn name(&self) -> String {
        format!("{}_{}_{}", self.artifact, self.component, self.family.replace(':', "-"))
    }
}

pub fn import(run: &Run, watch: &Watch) -> Result<Imported> {
    let topology = topology(run.topology)?;
    let dir = directory(run)?;
    let shown = http::redact(dir.as_str());
    let no_run = |what: &str| {
        Error::new(format!("`{shown}` has none of the topology's {what}")).with_hint(format!(
            "check `--run` and `--from`: nightly runs are in `{NIGHTLY}` and CI runs in `{CI}`; \
             a run's artifacts expire, so take a newer run if it is old"
        ))
    };
    // Looking for every archive takes thousands of requests, so a server is first asked for a few that every run has.
    if dir.scheme() != "file" && !has_base_artifact(&dir, &topology, watch)? {
        return Err(no_run("base artifacts"));
    }
    let mut families = BTreeSet::from([GENERIC.to_owned()]);
    // A target's code comes in variants, which TheRock's own tools take together.
    families.extend(run.families.iter().flat_map(|name| ["", ":xnack+", ":xnack-"].map(|end| format!("{name}{end}"))));
    let archives = find_archives(&dir, &topology, &families, watch)?;
    if archives.is_empty() {
        return Err(no_run("artifacts"));
    }
    let has_family = |name: &str| archives.iter().any(|archive| archive.family.split(':').next() == Some(name));
    if let Some(absent) = run.families.iter().find(|name| *name != GENERIC && !has_family(name)) {
        return Err(Error::new(format!("`{shown}` has no artifact for the family `{absent}`"))
            .with_hint("give it as the run's file names do, such as `gfx1151` or `gfx94X-dcgpu`, or give `generic`"));
    }
    Ok(write(run, &topology, &archives))
}

fn topology(file: &Path) -> Result<Topology> {
    let document = Document::read(&Place::Disk(file.into())).map_err(|error| match error {
        Error::Read { .. } => Error::new(error.to_string()).with_hint("take it from TheRock at the run's commit"),
        error => error,
    })?;
    let Some(artifacts) = Value::parse(&document)?.field("artifacts")? else {
        return Err(Error::new(format!("`{}` has no `[artifacts]`", file.display()))
            .with_hint("`--topology` takes TheRock's `BUILD_TOPOLOGY.toml` at the run's commit"));
    };
    let mut topology = Topology::new();
    for (name, artifact) in artifacts.entries()? {
        check_name(&name)?;
        let deps = match artifact.field("artifact_deps")? {
            Some(deps) => deps.texts()?,
            None => Vec::new(),
        };
        topology.insert(name.text, deps);
    }
    match topology.values().flatten().find(|dep| !topology.contains_key(&dep.text)) {
        None => Ok(topology),
        Some(dep) => Err((dep.at.error(format!("no artifact is called `{}`", dep.text)))
            .suggesting(&dep.text, topology.keys().map(String::as_str))),
    }
}

/// Returns the URL of the run's `ID-linux` directory.
fn directory(Run { id, from, .. }: &Run) -> Result<Url> {
    let own = format!("{id}-linux");
    let url = match Url::parse(from) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => url,
        url => {
            let path = url.ok().and_then(|url| url.to_file_path().ok()).unwrap_or_else(|| from.into());
            let found = [path.join(&own), path].into_iter().find(|dir| dir.is_dir());
            return found.and_then(|dir| Url::from_directory_path(dir.canonicalize().ok()?).ok()).ok_or_else(|| {
                Error::new(format!("`{}` is neither an `http` or `https` URL nor a folder", http::redact(from)))
            });
        }
    };
    let is_own = url.path().trim_end_matches('/').rsplit('/').next() == Some(&own);
    Ok(if is_own { url } else { upstream::follow(&url, &[&own]) })
}

/// Whether the run has a generic run-time archive of any artifact that has no dependencies. All others are built on
/// those artifacts.
fn has_base_artifact(dir: &Url, topology: &Topology, watch: &Watch) -> Result<bool> {
    let client = Client::new();
    for extension in EXTENSIONS {
        for (artifact, _) in topology.iter().filter(|(_, deps)| deps.is_empty()) {
            for component in RUNTIME_COMPONENTS {
                let url = upstream::follow(dir, &[&format!("{artifact}_{component}_{GENERIC}{extension}")]);
                if open(&client, &url, true, watch)?.is_some() {
                    return Ok(true);
                }
            }
        }
    }
    Ok(false)
}

/// Requests every archive that the topology allows, because a web server does not have to list a directory.
fn find_archives<'a>(
    dir: &Url,
    topology: &'a Topology,
    families: &'a BTreeSet<String>,
    watch: &Watch,
) -> Result<Vec<Archive<'a>>> {
    let mut candidates = Vec::new();
    for artifact in topology.keys() {
        for &component in RUNTIME_COMPONENTS.iter().chain(EXTRA_COMPONENTS) {
            candidates.extend(families.iter().map(|family| (artifact.as_str(), component, family.as_str())));
        }
    }
    let client = Client::new();
    let find = |(artifact, component, family)| {
        for extension in EXTENSIONS {
            let url = upstream::follow(dir, &[&format!("{artifact}_{component}_{family}{extension}")]);
            // S3 reads a bare `+` in a path as a space.
            let url = Url::parse(&url.as_str().replace("xnack+", "xnack%2B")).unwrap_or(url);
            if let Some(pin) = pin(&client, &url, watch)? {
                watch.say(upstream::file_name(&url));
                return Ok(Some(Archive { artifact, component, family, url, pin }));
            }
        }
        Ok(None)
    };
    let pool = rayon::ThreadPoolBuilder::new().num_threads(REQUESTS_AT_ONCE).build();
    let pool = pool.map_err(|error| Error::new(format!("cannot start threads: {error}")))?;
    let found: Vec<_> = pool.install(|| candidates.into_par_iter().map(find).collect::<Result<_>>())?;
    Ok(found.into_iter().flatten().collect())
}

/// Reads an archive's pin from the `.sha256sum` file beside it, or else hashes the archive. Returns `None` if the
/// archive does not exist.
fn pin(client: &Client, url: &Url, watch: &Watch) -> Result<Option<Pin>> {
    watch.check()?;
    if open(client, url, true, watch)?.is_none() {
        return Ok(None);
    }
    let unreadable = |url: &Url, cause| Error::new(format!("cannot read `{}`: {cause}", http::redact(url.as_str())));
    let mut beside = url.clone();
    beside.set_path(&format!("{}.sha256sum", url.path()));
    if let Some(sum) = open(client, &beside, false, watch)? {
        let sum = limit::REPLY_SIZE.read(sum).map_err(|cause| unreadable(&beside, cause))?;
        let sum = String::from_utf8_lossy(&sum);
        let hash = without_bom(&*sum).split_whitespace().next();
        return Pin::parse(hash, None).map(Some).map_err(|_| {
            Error::new(format!("`{}` does not hold a SHA-256", http::redact(beside.as_str())))
                .with_hint("check `--from`: the server may be answering with a web page")
        });
    }
    let Some(archive) = open(client, url, false, watch)? else { return Ok(None) };
    let mut hasher = PinHasher::sha256();
    io::copy(&mut watch.reader(archive), &mut hasher).map_err(|cause| unreadable(url, cause))?;
    Ok(Some(hasher.finish()))
}

/// Returns `None` if the file does not exist. S3 reports that with 403 to a client that may not list the bucket.
fn open(client: &Client, url: &Url, first_byte: bool, watch: &Watch) -> Result<Option<Box<dyn Read>>> {
    if let ("file", Ok(path)) = (url.scheme(), url.to_file_path()) {
        return match std::fs::File::open(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(cause) => Err(Error::Read { file: path.display().to_string(), cause }),
            Ok(file) => Ok(Some(Box::new(file))),
        };
    }
    let request = Request::get(url.as_str());
    let response = client.send(&if first_byte { request.header("range", "bytes=0-0") } else { request }, watch)?;
    Ok(if matches!(response.status(), 403 | 404 | 410) { None } else { Some(Box::new(response.success()?)) })
}

fn write(run: &Run, topology: &Topology, archives: &[Archive]) -> Imported {
    let mut out = Imported::default();
    out.comment(&format!("TheRock's run {} for {}, written by `drv import therock`.", run.id, run.families.join(", ")));
    out.comment("NAME is what an artifact needs in order to run. NAME/dev, NAME/test and the rest add a component.");
    let present: BTreeSet<_> = archives.iter().map(|archive| archive.artifact).collect();
    let absent: Vec<_> = topology.keys().filter(|name| !present.contains(name.as_str())).collect();
    if !absent.is_empty() {
        out.note(format!("not in this run, and so left out: {}", listed(absent)));
    }
    for archives in archives.chunk_by(|a, b| a.artifact == b.artifact) {
        let artifact = archives[0].artifact;
        let deps = present_deps(artifact, topology, &present);
        let of = |components: &[&str]| {
            let wanted = archives.iter().filter(|archive| components.contains(&archive.component));
            toml_edit::Array::from_iter(wanted.map(Archive::name))
        };
        out.table("merge", artifact).key("from", of(RUNTIME_COMPONENTS)).list("runtime", &deps);
        for &component in EXTRA_COMPONENTS {
            let mut references = vec![artifact.to_owned()];
            // Headers include their dependencies' headers, so an artifact gets a `dev` even if it has no headers.
            if component == "dev" {
                references.extend(deps.iter().map(|dep| format!("{dep}/dev")));
            } else if of(&[component]).is_empty() {
                continue;
            }
            out.table("merge", &format!("{artifact}/{component}")).key("from", of(&[component]));
            out.list("runtime", &references);
        }
        for archive in archives {
            out.table("source", &archive.name()).list("urls", [http::redact(archive.url.as_str())]);
            out.key("sha256", archive.pin.hex()).key("format", "therock");
        }
    }
    out
}

/// Returns an artifact's dependencies. One that the run lacks is replaced by its own dependencies.
fn present_deps<'a>(artifact: &'a str, topology: &'a Topology, present: &BTreeSet<&str>) -> Vec<&'a str> {
    let mut seen = BTreeSet::new();
    let mut pending = vec![artifact];
    while let Some(name) = pending.pop() {
        let deps = topology[name].iter().map(|dep| dep.text.as_str());
        pending.extend(deps.filter(|dep| seen.insert(*dep) && !present.contains(dep)));
    }
    seen.into_iter().filter(|name| present.contains(name)).collect()
}
