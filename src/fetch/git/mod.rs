//! Fetches a commit's tree with the user's own `git`. Its credentials and transports apply, but no filter or hook does.
//!
//! Nothing is checked out. The tree is the commit's raw blobs, so no setting and no installed tool can change it.

mod checkout;
mod history;
mod repository;
mod submodules;
mod tree_row;
mod upstream;
mod work_tree;

pub use history::Commit;
pub use work_tree::WorkTree;

use super::mirror::Mirrors;
use super::place::{Place, search};
use super::{Error, Fetched, Fetcher, Result};
use crate::derivation::{Git, Submodules};
use crate::limit;
use crate::tree::{Dir, TreePath};
use crate::watch::Watch;
use checkout::Checkout;
use repository::Repository;
use tree_row::TreeRow;

/// The path of a commit in an exported mirror. The pack holds the commit's trees and blobs, but no history.
fn pack_path(rev: &str) -> String {
    format!("git/{rev}.pack")
}

/// Visits a commit and then its submodules. It locks one repository at a time, so two walks cannot deadlock.
struct Walk<'a> {
    fetcher: &'a Fetcher<'a>,
    mirrors: &'a Mirrors,
    offline: bool,
    watch: &'a Watch,
    visit: &'a mut dyn FnMut(&Repository, &[TreeRow]) -> Result<()>,
    entries: u64,
}

impl Walk<'_> {
    /// Visits the commit whose path in the whole tree is `at`. Returns whether a mirror supplied it.
    fn commit(&mut self, git: &Git, at: &TreePath, may_be_local: bool) -> Result<bool> {
        let repository = Repository::open(self.fetcher.store, git, self.watch)?;
        let mirrored = !repository.has_commit() && self.obtain(&repository, may_be_local)?;
        let mut read = || {
            let entries = repository.list(at)?;
            self.entries += entries.len() as u64;
            limit::ENTRIES.check(self.entries)?;
            (self.visit)(&repository, &entries).map(|()| entries)
        };
        let entries = match read() {
            Err(damage @ Error::Miss { .. }) => {
                repository.discard()?;
                return Err(damage.with_hint("drv's copy of the repository was damaged, and is gone now; try again"));
            }
            entries => entries?,
        };
        let submodules = submodules::chosen(&repository, &entries, at, self.watch)?;
        drop(repository);
        for (path, submodule) in submodules {
            // As with `git submodule`, a remote repository may not name a local one.
            let outcome = self.commit(&submodule, &path, upstream::is_local(&git.url));
            outcome.map_err(|error| error.within(format!("the submodule `{path}`")))?;
        }
        Ok(mirrored)
    }

    /// Brings the commit into the repository from a mirror's pack, or else from upstream. Returns whether a mirror had it.
    fn obtain(&self, repository: &Repository, may_be_local: bool) -> Result<bool> {
        // The commit may have come with the history of another.
        if repository.path("HEAD").exists() && repository.mark_complete().is_ok() {
            return Ok(false);
        }
        let packs = self.mirrors.named(&pack_path(&repository.git.rev), self.watch);
        let packs = packs.into_iter().filter(|place| !self.offline || place.is_available_offline());
        search(packs.map(Some).chain([None]), self.watch, |pack| match pack {
            Some(place) => repository.import(&self.fetcher.get(&place, None, self.watch)?.path, &place).map(|()| true),
            None => {
                upstream::fetch(repository, self.fetcher.retry_policy(), self.offline, may_be_local).map(|()| false)
            }
        })
    }
}

impl Fetcher<'_> {
    fn walk(
        &self,
        git: &Git,
        mirrors: &Mirrors,
        offline: bool,
        watch: &Watch,
        visit: &mut dyn FnMut(&Repository, &[TreeRow]) -> Result<()>,
    ) -> Result<bool> {
        Walk { fetcher: self, mirrors, offline, watch, visit, entries: 0 }.commit(git, &TreePath::default(), true)
    }

    pub(super) fn git(&self, git: &Git, mirrors: &Mirrors, watch: &Watch) -> Result<Fetched> {
        let staging = self.store.staging(watch)?;
        let mut checkout = Checkout { sink: &staging, tree: Dir::default(), pointers: Vec::new(), watch };
        let mirrored =
            self.walk(git, mirrors, self.options.offline, watch, &mut |from, all| checkout.add(from, all))?;
        let tree = checkout.finish(git);
        Ok(Fetched { staged: staging.finish(tree.into())?, url: (!mirrored).then(|| git.url.clone()) })
    }

    /// Lists the submodules that are fetched with a commit, without those nested in them.
    pub fn submodules(&self, git: &Git, watch: &Watch) -> Result<Vec<(TreePath, Git)>> {
        let mut submodules = None;
        self.walk(git, &self.mirrors, self.options.offline, watch, &mut |repository, entries| {
            if submodules.is_none() {
                submodules = Some(submodules::chosen(repository, entries, &TreePath::default(), watch)?);
            }
            Ok(())
        })?;
        Ok(submodules.unwrap_or_default())
    }

    pub(super) fn git_is_available_offline(&self, git: &Git, watch: &Watch) -> bool {
        // Only the commit itself can say which submodules it has.
        if git.submodules != Submodules::None {
            return self.walk(git, &self.mirrors, true, watch, &mut |_, _| Ok(())).is_ok();
        }
        self.mirrors.named(&pack_path(&git.rev), watch).iter().any(Place::is_available_offline)
            || Repository::open(self.store, git, watch)
                .is_ok_and(|repository| repository.has_commit() || upstream::is_available_offline(&repository))
    }

    pub(super) fn export_git(&self, git: &Git, dir: &std::path::Path, watch: &Watch) -> Result<()> {
        let mut pack = |repository: &Repository, _: &[TreeRow]| {
            super::export::write(dir, &pack_path(&repository.git.rev), |out| repository.pack(out))
        };
        self.walk(git, &self.mirrors, self.options.offline, watch, &mut pack).map(drop)
    }
}
