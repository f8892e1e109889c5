//! Questions about a repository: which commit a name stands for, and which commits lie between two.

use std::collections::{BTreeSet, HashMap};

use bstr::ByteSlice;

use super::repository::Repository;
use super::upstream;
use crate::derivation::Git;
use crate::fetch::{Error, Fetcher, Result};
use crate::watch::Watch;

pub struct Commit {
    pub hash: String,
    pub subject: String,
    /// These are the hashes of all its parents, the first parent first.
    pub parents: Vec<String>,
}

/// The commits that a bad commit has and a good one lacks.
pub struct History {
    /// Each commit follows its parents, so the bad one is last.
    pub commits: Vec<Commit>,
    /// The two lines of work parted at these commits. This is empty if the good commit is an ancestor of the bad one.
    pub merge_bases: Vec<String>,
}

impl History {
    /// Returns, for each commit, the positions of those of its parents that are among the commits.
    pub fn parents(&self) -> Vec<Vec<usize>> {
        let positions: HashMap<_, _> = self.commits.iter().map(|commit| &commit.hash).zip(0..).collect();
        let parents = |commit: &Commit| commit.parents.iter().filter_map(|hash| positions.get(hash).copied()).collect();
        self.commits.iter().map(parents).collect()
    }
}

impl Fetcher<'_> {
    /// Returns the full hash of a commit, a branch or a tag of the repository that `git` pins.
    pub fn resolve_revision(&self, git: &Git, name: &str, watch: &Watch) -> Result<String> {
        let is_hex = name.len() >= 4 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
        if is_hex && name.len() == git.rev.len() {
            return Ok(name.to_ascii_lowercase());
        }
        let repository = Repository::open(self.store, git, watch)?;
        let listed = upstream::list_refs(
            &repository,
            self.retry_policy(),
            self.options.offline,
            &[name, &format!("{name}^{{}}")],
        )?;
        let refs: HashMap<_, _> =
            listed.lines().filter_map(|line| line.split_once('\t')).map(|(hash, name)| (name, hash)).collect();
        // An annotated tag is listed twice, and the line that ends in `^{}` has its commit.
        let commit_of = |name: String| refs.get(&*format!("{name}^{{}}")).or(refs.get(&*name)).copied();
        let commits: BTreeSet<_> =
            ["", "refs/heads/", "refs/tags/"].iter().filter_map(|dir| commit_of(format!("{dir}{name}"))).collect();
        let place = repository.place();
        let unknown = || {
            let hint = format!("`git ls-remote {place}` lists its branches and tags");
            Error::refused(format!("`{place}` has no commit, branch or tag `{name}`"), hint)
        };
        match Vec::from_iter(commits)[..] {
            [only] => Ok(only.into()),
            [] if is_hex => {
                upstream::fetch_history(&repository, self.retry_policy(), self.options.offline, &[])?;
                let found = repository.run(&["rev-parse", "--verify", &format!("{name}^{{commit}}")]);
                Ok(found.map_err(|_| unknown())?.trim().to_str_lossy().into())
            }
            [] => Err(unknown()),
            _ => Err(Error::refused(
                format!("`{name}` is both a branch and a tag of `{place}`"),
                format!("write `refs/heads/{name}` or `refs/tags/{name}`"),
            )),
        }
    }

    /// Fetches the history of two commits of the repository that `bad` names.
    pub fn history(&self, good: &str, bad: &Git, watch: &Watch) -> Result<History> {
        let repository = Repository::open(self.store, bad, watch)?;
        let run = |arguments: &[&str]| Ok::<_, Error>(repository.run(arguments)?.to_str_lossy().into_owned());
        let is_complete =
            !repository.path("shallow").exists() && run(&["rev-list", "--quiet", good, &bad.rev, "--"]).is_ok();
        if !is_complete {
            upstream::fetch_history(&repository, self.retry_policy(), self.options.offline, &[good, &bad.rev])?;
        }
        if repository.path("shallow").exists() {
            let boundary = fs_err::read_to_string(repository.path("shallow"))?;
            let between = run(&["rev-list", &bad.rev, "--not", good, "--"])?;
            if boundary.lines().any(|commit| between.contains(commit)) {
                let why = format!("`{}` is a shallow clone that lacks some of the history", repository.place());
                return Err(Error::refused(why, "run `git fetch --unshallow` there"));
            }
        }
        let listed =
            run(&["rev-list", "--topo-order", "--reverse", "--format=%H %P%x09%s", &bad.rev, "--not", good, "--"])?;
        let mut commits = Vec::new();
        for (hashes, subject) in listed.lines().filter_map(|line| line.split_once('\t')) {
            let mut hashes = hashes.split_whitespace().map(String::from);
            commits.extend(hashes.next().map(|hash| Commit {
                hash,
                subject: subject.into(),
                parents: hashes.collect(),
            }));
        }
        // git fails here if the two have no common ancestor, and then there is none to list.
        let bases = run(&["merge-base", "--all", good, &bad.rev]).unwrap_or_default();
        watch.check()?;
        Ok(History { commits, merge_bases: bases.lines().filter(|base| *base != good).map(Into::into).collect() })
    }
}
