//! Finding the pin of whatever a URL has now.

use std::io;

use super::{Error, Fetched, Fetcher, Result};
use crate::archive;
use crate::derivation::{Action, Pin};
use crate::tree::{Hash, Node};
use crate::watch::Watch;

pub enum NewPin {
    /// This has a digest for each algorithm of the old pin.
    File(Pin),
    Tree(Hash),
}

impl Fetcher<'_> {
    /// Downloads `url`, and pins it in the way that `old` is pinned. No mirror is asked, since mirrors go by pins.
    pub fn repin(&self, old: &Action, url: &str, watch: &Watch) -> Result<(NewPin, Fetched)> {
        let (file, sha256) = self.unpinned(url, watch)?;
        let (pin, staged) = match old {
            Action::Fetch { pin, .. } if pin.sha512().is_none() => (NewPin::File(sha256), file),
            Action::Fetch { pin, .. } => {
                let mut hasher = pin.hasher();
                io::copy(&mut watch.reader(fs_err::File::open(file.path())?), &mut hasher)?;
                (NewPin::File(hasher.finish()), file)
            }
            Action::FetchTree { unpack, .. } => {
                let staging = self.store.staging(watch)?;
                let tree = Node::from(archive::unpack(file.path(), unpack, &staging, watch)?);
                (NewPin::Tree(tree.hash()), staging.finish(tree)?)
            }
            other => return Err(Error::NoDownload(other.kind())),
        };
        Ok((pin, Fetched { staged, url: Some(url.into()) }))
    }
}
