//! Getting one commit from its repository, with as little history as the server allows.

use std::env;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::repository::Repository;
use crate::fetch::place::local_path;
use crate::fetch::{Error, Result, program};
use crate::http::RetryPolicy;
use crate::limit;

/// git gets this many times the usual stall timeout, because a server may count objects for long without reporting it.
const STALL_FACTOR: u32 = 4;

/// git prints one of these when a retry may succeed.
const TRANSIENT_MESSAGES: [&str; 5] = ["RPC failed", "early EOF", "Connection reset", "error: 429", "error: 50"];

const BRANCHES: &str = "+refs/heads/*:refs/upstream/heads/*";
const TAGS: &str = "+refs/tags/*:refs/upstream/tags/*";
const EVERYTHING: &str = "+refs/*:refs/upstream/*";

/// git takes `HOST:PATH` for SSH unless a slash comes before the colon.
pub fn is_local(url: &str) -> bool {
    url.starts_with("file://") || url.split_once(':').is_none_or(|(before, _)| before.contains('/'))
}

/// git runs `git-remote-NAME` for `NAME::ADDRESS`, and for `NAME://ADDRESS` unless that is a protocol of its own.
fn names_a_helper(url: &str) -> bool {
    let is_foreign = |(scheme, _)| !matches!(scheme, "http" | "https" | "ssh" | "git");
    url.contains("::") || url.split_once("://").is_some_and(is_foreign)
}

/// Returns the folder that the URL names after the user's `insteadOf` rules, or `None` if it is remote.
fn folder(repository: &Repository) -> Result<Option<PathBuf>> {
    let url = repository.run(&["ls-remote", "--get-url", "--", &repository.git.url])?;
    let url = url.trim_end().to_str_lossy();
    Ok(is_local(&url).then(|| local_path(&url).unwrap_or_else(|| Path::new(&*url).into())))
}

pub fn is_available_offline(repository: &Repository) -> bool {
    folder(repository)
        .is_ok_and(|folder| folder.is_some_and(|it| it.exists() || it.with_added_extension("git").exists()))
}

/// Prepares the repository for talking to its upstream, if that may be done.
fn connect<'a>(
    repository: &'a Repository,
    retry_policy: RetryPolicy,
    offline: bool,
    may_be_local: bool,
) -> Result<Remote<'a>> {
    let place = repository.place();
    let git = repository.git;
    if offline && folder(repository)?.is_none() {
        let hint = "`drv export NAME --format sources` on a machine with a network writes a folder for `--mirror`";
        return Err(Error::miss(place, "not tried, because drv is offline").with_hint(hint));
    }
    if is_local(&git.url) && !may_be_local {
        return Err(Error::miss(place, "a repository from elsewhere may not name one of this machine")
            .with_hint("list the other submodules under `submodules`"));
    }
    repository.prepare()?;
    Ok(Remote { repository, retry_policy, may_be_local })
}

/// Returns the lines of `git ls-remote` for these patterns.
pub fn list_refs(
    repository: &Repository,
    retry_policy: RetryPolicy,
    offline: bool,
    patterns: &[&str],
) -> Result<String> {
    Ok(connect(repository, retry_policy, offline, true)?.run(&["ls-remote"], patterns)?.to_str_lossy().into())
}

/// Fetches `commits` with all their history. With no commits, it fetches every branch and tag.
pub fn fetch_history(
    repository: &Repository,
    retry_policy: RetryPolicy,
    offline: bool,
    commits: &[&str],
) -> Result<()> {
    let remote = connect(repository, retry_policy, offline, true)?;
    let fetch = |refspecs: &[&str]| {
        let deepen = if repository.path("shallow").exists() { "--unshallow" } else { "--update-shallow" };
        remote.fetch(&[deepen], refspecs)
    };
    let refspecs: Vec<_> = commits.iter().map(|rev| format!("+{rev}:refs/drv/{rev}")).collect();
    // Some servers send only what a reference names.
    if commits.is_empty() || fetch(&Vec::from_iter(refspecs.iter().map(String::as_str))).is_err() {
        fetch(&[BRANCHES, TAGS])?;
    }
    Ok(())
}

pub fn fetch(repository: &Repository, retry_policy: RetryPolicy, offline: bool, may_be_local: bool) -> Result<()> {
    let place = repository.place();
    let git = repository.git;
    let remote = connect(repository, retry_policy, offline, may_be_local)?;
    let Err(refusal) = remote.fetch(&["--depth=1"], &[&format!("+{}:{}", git.rev, repository.reference())]) else {
        return Ok(());
    };
    // Servers word a refusal to send one commit in many ways. So if the server answers at all, try a deeper fetch.
    let has_stalled = refusal.to_string().contains(program::STALLED);
    if !matches!(refusal, Error::Miss { .. }) || has_stalled || remote.run(&["ls-remote"], &["HEAD"]).is_err() {
        let hint = "drv uses your own `git`, but cannot prompt; check that `git ls-remote URL` works with no question";
        return Err(refusal.with_hint(hint));
    }
    // This may fail too, because the dumb HTTP protocol has no shallow fetch.
    if remote.fetch(&["--depth=100"], &[BRANCHES]).is_ok() && repository.mark_complete().is_ok() {
        return Ok(());
    }
    for refspecs in [&[BRANCHES, TAGS][..], &[EVERYTHING]] {
        let deepen = if repository.path("shallow").exists() { "--unshallow" } else { "--update-shallow" };
        remote.fetch(&[deepen], refspecs)?;
        if repository.mark_complete().is_ok() {
            return Ok(());
        }
    }
    repository.watch.check()?;
    Err(Error::miss(place, format!("the repository has no commit {}", git.rev)).with_hint(
        "check `rev`; a commit that was never pushed, or was rebased away, may be in a fork or a local clone",
    ))
}

struct Remote<'a> {
    repository: &'a Repository<'a>,
    retry_policy: RetryPolicy,
    may_be_local: bool,
}

impl Remote<'_> {
    fn fetch(&self, depth: &[&str], refspecs: &[&str]) -> Result<()> {
        let arguments = [&["fetch", "--progress", "--no-tags", "--no-recurse-submodules", "--prune"], depth].concat();
        let mut failures = 0;
        loop {
            let Err(error) = self.run(&arguments, refspecs) else { return Ok(()) };
            failures += 1;
            let is_transient = TRANSIENT_MESSAGES.iter().any(|words| error.to_string().contains(words));
            self.repository
                .watch
                .sleep(self.retry_policy.pause(failures, None).filter(|_| is_transient).ok_or(error)?)?;
        }
    }

    fn run(&self, before: &[&str], after: &[&str]) -> Result<Vec<u8>> {
        let repository = self.repository;
        let url = repository.git.url.as_str();
        let mut git = repository.command(&[before, &["--", url], after].concat());
        git.env("GIT_TERMINAL_PROMPT", "0").env("GCM_INTERACTIVE", "never");
        git.env_remove("SSH_ASKPASS").env("SSH_ASKPASS_REQUIRE", "never");
        // This is set only for remote helpers, so that the user's `insteadOf` can still map a submodule to a local clone.
        if !self.may_be_local && names_a_helper(url) {
            git.env("GIT_PROTOCOL_FROM_USER", "0");
        }
        if let (Some(authorities), None) = (env::var_os("SSL_CERT_FILE"), env::var_os("GIT_SSL_CAINFO"))
            && repository.run(&["config", "--get-urlmatch", "http.sslCAInfo", url]).is_err()
        {
            git.env("GIT_SSL_CAINFO", authorities);
        }
        let stall_timeout = self.retry_policy.stall.saturating_mul(STALL_FACTOR);
        program::stream(&mut git, &repository.place(), stall_timeout, repository.watch, |output| {
            Ok(limit::REPLY_SIZE.read(output)?)
        })
    }
}
