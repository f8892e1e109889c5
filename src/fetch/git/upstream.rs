//! Getting one commit from its repository, with as little history as the server allows.

use std::path::{Path, PathBuf};
use std::{env, io};

use bstr::ByteSlice;

use super::repository::Repository;
use crate::fetch::place::local_path;
use crate::fetch::{Error, Result, program};
use crate::http::RetryPolicy;

/// A server may count objects for a good while before it says so.
const STALLS: u32 = 4;

/// git's words for a fault that may pass.
const PASSING: [&str; 5] = ["RPC failed", "early EOF", "Connection reset", "error: 429", "error: 50"];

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

/// The folder that the URL stands for, once the user's `insteadOf` has had its say.
fn folder(repository: &Repository) -> Result<Option<PathBuf>> {
    let url = repository.run(&["ls-remote", "--get-url", "--", &repository.git.url])?;
    let url = url.trim_end().to_str_lossy();
    Ok(is_local(&url).then(|| local_path(&url).unwrap_or_else(|| Path::new(&*url).into())))
}

pub fn is_available_offline(repository: &Repository) -> bool {
    folder(repository)
        .is_ok_and(|folder| folder.is_some_and(|it| it.exists() || it.with_added_extension("git").exists()))
}

pub fn fetch(repository: &Repository, patience: RetryPolicy, offline: bool, may_be_local: bool) -> Result<()> {
    let (place, git) = (repository.place(), repository.git);
    if offline && folder(repository)?.is_none() {
        let hint = "`drv export NAME --format sources` on a machine with a network writes a folder for `--mirror`";
        return Err(Error::miss(place, "not tried, because drv is offline").with_hint(hint));
    }
    if is_local(&git.url) && !may_be_local {
        return Err(Error::miss(place, "a repository from elsewhere may not name one of this machine")
            .with_hint("list the other submodules under `submodules`"));
    }
    repository.prepare()?;
    let remote = Remote { repository, patience, may_be_local };
    let Err(refusal) = remote.fetch(&["--depth=1"], &[&format!("+{}:{}", git.rev, repository.reference())]) else {
        return Ok(());
    };
    // Servers word their refusals as they like, so any that answers at all is asked for more.
    let has_stalled = refusal.to_string().contains(program::STALLED);
    if !matches!(refusal, Error::Miss { .. }) || has_stalled || remote.ask(&["ls-remote"], &["HEAD"]).is_err() {
        let hint = "drv uses your own `git`, but cannot prompt; check that `git ls-remote URL` works with no question";
        return Err(refusal.with_hint(hint));
    }
    // A server that speaks only plain HTTP has no shallow fetch at all.
    if remote.fetch(&["--depth=100"], &[BRANCHES]).is_ok() && repository.claim().is_ok() {
        return Ok(());
    }
    for wanted in [&[BRANCHES, TAGS][..], &[EVERYTHING]] {
        let deepen = if repository.path("shallow").exists() { "--unshallow" } else { "--update-shallow" };
        remote.fetch(&[deepen], wanted)?;
        if repository.claim().is_ok() {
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
    patience: RetryPolicy,
    may_be_local: bool,
}

impl Remote<'_> {
    fn fetch(&self, depth: &[&str], wanted: &[&str]) -> Result<()> {
        let arguments = [&["fetch", "--progress", "--no-tags", "--no-recurse-submodules", "--prune"], depth].concat();
        let mut failures = 0;
        loop {
            let Err(error) = self.ask(&arguments, wanted) else { return Ok(()) };
            failures += 1;
            let is_transient = PASSING.iter().any(|words| error.to_string().contains(words));
            self.repository.watch.sleep(self.patience.pause(failures, None).filter(|_| is_transient).ok_or(error)?)?;
        }
    }

    fn ask(&self, before: &[&str], after: &[&str]) -> Result<()> {
        let (repository, url) = (self.repository, self.repository.git.url.as_str());
        let mut git = repository.command(&[before, &["--", url], after].concat());
        git.env("GIT_TERMINAL_PROMPT", "0").env("GCM_INTERACTIVE", "never");
        git.env_remove("SSH_ASKPASS").env("SSH_ASKPASS_REQUIRE", "never");
        // Not for every submodule, or the user's `insteadOf` could not lead one to a local clone.
        if !self.may_be_local && names_a_helper(url) {
            git.env("GIT_PROTOCOL_FROM_USER", "0");
        }
        if let (Some(authorities), None) = (env::var_os("SSL_CERT_FILE"), env::var_os("GIT_SSL_CAINFO"))
            && repository.run(&["config", "--get-urlmatch", "http.sslCAInfo", url]).is_err()
        {
            git.env("GIT_SSL_CAINFO", authorities);
        }
        let silence = self.patience.stall.saturating_mul(STALLS);
        let discard = |output: &mut _| Ok(io::copy(output, &mut io::sink())?);
        program::stream(&mut git, &repository.place(), silence, repository.watch, discard).map(drop)
    }
}
