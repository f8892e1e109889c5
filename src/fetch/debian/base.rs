//! What an image tells apt: its sources, its keys and the packages that it has.

use std::collections::BTreeSet;

use fs_err as fs;

use super::apt::PrivateApt;
use super::host::keyring_paths;
use super::sources::{self, Source};
use crate::fetch::{Error, Result};
use crate::http::redact;
use crate::limit;
use crate::tree::{self, Dir, Node};
use crate::watch::Watch;

struct Image<'a>(&'a Dir, &'a dyn tree::Source);

impl Image<'_> {
    fn get(&self, path: &str) -> Option<&Node> {
        self.0.get(&self.0.resolve(path.as_bytes())?)
    }

    fn read(&self, path: &str) -> Result<Option<Vec<u8>>> {
        let Some(Node::File(file)) = self.get(path) else { return Ok(None) };
        limit::RECIPE_SIZE.check(file.size)?;
        Ok(Some(self.1.read(file)?))
    }

    fn names(&self, dir: &str) -> impl Iterator<Item = String> {
        self.get(dir).and_then(Node::as_dir).into_iter().flat_map(|dir| dir.entries().keys().map(ToString::to_string))
    }
}

/// Makes `apt` see the image's packages as installed. Returns those of the image's sources that a lock can name.
pub fn adopt(apt: &PrivateApt, (root, contents): (&Dir, &dyn tree::Source), watch: &Watch) -> Result<Vec<Source>> {
    let image = Image(root, contents);
    let status = image.read("/var/lib/dpkg/status")?.ok_or_else(|| {
        let hint = "`packages` can go only on top of a Debian or Ubuntu image";
        Error::refused("the image has no `/var/lib/dpkg/status`", hint)
    })?;
    fs::write(apt.path("status"), status)?;

    let trusted = image.names("/etc/apt/trusted.gpg.d").map(|name| format!("/etc/apt/trusted.gpg.d/{name}"));
    for path in trusted.chain(keyring_paths()).chain(["/etc/apt/trusted.gpg".into()]) {
        apt.trust(&path, &image.read(&path)?.unwrap_or_default())?;
    }
    let lists = image.names("/etc/apt/sources.list.d").map(|name| format!("sources.list.d/{name}"));
    for name in lists.chain(["sources.list".into()]) {
        fs::write(apt.path(&name), image.read(&format!("/etc/apt/{name}"))?.unwrap_or_default())?;
    }

    let (own, foreign): (Vec<_>, Vec<_>) =
        sources::read(|| apt.command("apt-get"), watch)?.into_iter().partition(|source| source.archive.is_some());
    for url in foreign.iter().map(|source| redact(&source.url)).collect::<BTreeSet<_>>() {
        watch.warn(format!("the image's source {url} is neither Debian's nor Ubuntu's, and so is not used"));
    }
    Ok(own)
}
