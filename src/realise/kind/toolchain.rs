//! A root file system made of Debian packages. No maintainer script runs; the links that they would make are added.

use std::io::{self, Read};

use rayon::prelude::*;

use super::{Job, Result, directory};
use crate::archive;
use crate::derivation::{Role, Unpack};
use crate::store::{Object, Staged, Store};
use crate::tree::{Dir, File, Name, Node, Sink, Target, TreePath};
use crate::watch::Watch;

/// Each name in `/usr/bin`, and what may provide it. One that ends in `-` stands for any version.
const ALTERNATIVES: [(&str, &[&str]); 6] = [
    ("cc", &["gcc", "clang", "clang-"]),
    ("c++", &["g++", "clang++", "clang++-"]),
    ("awk", &["gawk", "mawk"]),
    ("which", &["which.debianutils"]),
    ("aclocal", &["aclocal-"]),
    ("automake", &["automake-"]),
];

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
        let tree = archive::unpack(&package.path, &Unpack::default(), &sink, &watch.child());
        watch.advance(package.totals.bytes);
        tree
    };
    // This uses a pool of its own, because on the global pool this long job would delay every short one.
    let threads = rayon::ThreadPoolBuilder::new().build().map_err(io::Error::other)?;
    for package in threads.install(|| packages.par_iter().with_max_len(1).map(unpack).collect::<Result<Vec<_>, _>>())? {
        root.install(&package)?;
    }
    link_alternatives(&mut root)?;
    Ok(staging.finish(root.into())?)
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

fn link_alternatives(root: &mut Dir) -> Result<()> {
    let bin = TreePath::parse("usr/bin")?;
    let Some(programs) = root.get(&bin).and_then(Node::as_dir).cloned() else { return Ok(()) };
    for (name, providers) in ALTERNATIVES {
        let path = bin.join(&Name::new(name)?);
        let provider = providers.iter().find_map(|wanted| {
            programs.entries().keys().rfind(|program| match program.as_bytes().strip_prefix(wanted.as_bytes()) {
                Some([]) => true,
                Some([first, ..]) => wanted.ends_with('-') && first.is_ascii_digit(),
                None => false,
            })
        });
        if let (None, Some(provider)) = (root.resolve(path.as_bytes()), provider) {
            root.insert(&path, Node::Symlink(Target::new(provider.as_bytes())?))?;
        }
    }
    Ok(())
}
