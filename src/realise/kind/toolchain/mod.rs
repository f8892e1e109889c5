//! A root file system made of Debian packages.
//!
//! No maintainer script runs. Instead drv adds what builds need of their work: the alternatives, the bundle of
//! certificates and the loader's cache.

mod alternatives;
mod loader_cache;
mod postinst;
mod root;

use std::io::{self, Read};

use rayon::prelude::*;

use super::{Job, Result, directory};
use crate::archive;
use crate::derivation::{Role, Unpack};
use crate::store::{Object, Staged, Store};
use crate::text::some_of;
use crate::tree::{Dir, File, Node, Sink, Target, TreePath};
use crate::watch::Watch;
use root::Root;

const CERTIFICATE_BUNDLE: &str = "etc/ssl/certs/ca-certificates.crt";

pub fn install(store: &Store, job: &Job, watch: &Watch) -> Result<Staged> {
    let mut staging = store.staging(watch)?;
    let mut root = match job.objects(store, |role| *role == Role::Base)?.pop() {
        None => merged_usr()?,
        Some(base) => {
            let root = directory(store, &base)?;
            staging.draw_on(&base, &root.clone().into());
            root
        }
    };
    let packages = job.objects(store, |role| matches!(role, Role::Package(_)))?;
    watch.begin(0, packages.iter().map(|package| package.totals.bytes).sum());
    let sink = ThroughLinks { root: root.clone(), sink: &staging };
    let unpack = |package: &Object| {
        let tree = archive::unpack(&package.path, &Unpack::default(), &sink, &watch.child())?;
        let script = archive::postinst(&package.path, &watch.child())?;
        watch.advance(package.totals.bytes);
        Ok((tree, postinst::parse(&String::from_utf8_lossy(&script))))
    };
    // This uses a pool of its own, because on the global pool this long job would delay every short one.
    let threads = rayon::ThreadPoolBuilder::new().build().map_err(io::Error::other)?;
    let unpacked: Result<Vec<_>, archive::Error> =
        threads.install(|| packages.par_iter().with_max_len(1).map(unpack).collect());

    let mut offered = Vec::new();
    let mut incomplete = Vec::new();
    for (package, (tree, script)) in packages.iter().zip(unpacked?) {
        root.install(&tree)?;
        offered.extend(script.alternatives);
        if script.is_incomplete {
            incomplete.push(format!("`{}`", package.name.split('_').next().unwrap_or_default()));
        }
    }
    if !incomplete.is_empty() {
        let names = some_of(incomplete.into_iter(), 8);
        watch
            .warn(format!("`{}` may lack some alternatives of {names}, since maintainer scripts do not run", job.name));
    }
    let mut root = Root { tree: root, staging: &staging };
    alternatives::link(&mut root, &offered)?;
    bundle_certificates(&mut root)?;
    loader_cache::write(&mut root)?;
    let tree = root.tree;
    Ok(staging.finish(tree.into())?)
}

fn merged_usr() -> Result<Dir> {
    let mut root = Dir::default();
    for name in ["bin", "sbin", "lib", "lib64"] {
        let real = format!("usr/{name}");
        root.make_dir(&TreePath::parse(&real)?)?;
        root.insert(&TreePath::parse(name)?, Node::Symlink(Target::new(real)?))?;
    }
    Ok(root)
}

/// A sink that follows top-level symlinks, so that a package's `/bin/sh` is written at its final path, `/usr/bin/sh`.
struct ThroughLinks<'a> {
    root: Dir,
    sink: &'a dyn Sink,
}

impl Sink for ThroughLinks<'_> {
    fn write(&self, path: &TreePath, executable: bool, contents: &mut dyn Read) -> io::Result<File> {
        let top = path.parts().next().and_then(|top| self.root.resolve(top));
        let real = top.map_or_else(|| path.clone(), |top| top.names().chain(path.names().skip(1)).collect());
        self.sink.write(&real, executable, contents)
    }
}

/// Joins the certificates of `ca-certificates`, as `update-ca-certificates` does. An image's own bundle is kept.
fn bundle_certificates(root: &mut Root) -> Result<()> {
    let Some(certificates) = root.get("/usr/share/ca-certificates") else { return Ok(()) };
    let mut bundle = Vec::new();
    for (path, _) in certificates.files().iter().filter(|(path, _)| path.as_bytes().ends_with(b".crt")) {
        bundle.extend(root.read(&format!("/usr/share/ca-certificates/{path}"))?);
        if !bundle.ends_with(b"\n") {
            bundle.push(b'\n');
        }
    }
    if bundle.is_empty() || root.get(CERTIFICATE_BUNDLE).is_some() {
        return Ok(());
    }
    root.write(CERTIFICATE_BUNDLE, &bundle)
}
