//! The cache of the commands inside a build. `docs/command-cache.md` says what it promises.
//!
//! `/drv/cached` connects to drv from inside the sandbox (`connection`), and drv serves each connection on a thread
//! (`command`). It looks for an `entry` whose observations hold in the sandbox's files (`view`), and applies its effects
//! (`replay`). On a miss the command runs under a `seccomp` filter. The `observer` hands each reported call to
//! `system_calls`, which tells the `recorder` what the call touches, and `effects` makes the new entry. `entries` says
//! where entries lie, `bundle` shares them through caches, and `report` says what happened.

mod bundle;
mod clock;
mod command;
mod connection;
mod effects;
mod entries;
mod entry;
mod executable;
mod observer;
mod process;
mod recorder;
mod replay;
mod report;
mod resolve;
mod seccomp;
mod streams;
mod system_calls;
mod view;
mod writers;

pub use bundle::bundle;
pub use report::{Command, Counts, Outcome, Report};

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, Scope};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use parking_lot::Mutex;

use super::{Context, Job};
use crate::derivation::{Build, Role};
use crate::sandbox::{self, Spec, Usage};
use crate::store::{RecordId, Store};
use crate::tree::Hash;
use crate::watch::{TICK, Watch};
use connection::Connection;
use entries::Entries;
use view::View;
use writers::Writers;

/// This holds the settings of the command cache for one run, and what the run's builds have done with it.
#[derive(Default)]
pub struct CommandCache {
    pub is_enabled: bool,
    /// The store's entries are trimmed to this many bytes.
    pub max_size: u64,
    /// On a cluster's node, entries are also kept below this directory, which every node can reach.
    pub shared_dir: Option<PathBuf>,
    /// The second build of `--check` leaves the first one's report in place.
    is_second_build: bool,
    cannot_observe: AtomicBool,
    counts: Mutex<BTreeMap<String, Counts>>,
    borrowed: Mutex<BTreeMap<Hash, Vec<RecordId>>>,
}

impl CommandCache {
    pub const DEFAULT_MAX_SIZE: u64 = 20 << 30;

    pub fn new(is_enabled: bool, max_size: u64) -> Self {
        Self { is_enabled, max_size, ..Self::default() }
    }

    /// Returns the settings for `--check`, under which every command runs.
    pub fn for_second_build() -> Self {
        Self { is_second_build: true, ..Self::default() }
    }

    /// Returns the counts of each build that has used the launcher, by its name.
    pub fn counts(&self) -> BTreeMap<String, Counts> {
        self.counts.lock().clone()
    }

    /// Returns the bundles of a team's caches from which the build with this record key replayed commands.
    pub fn borrowed_bundles(&self, key: &Hash) -> Vec<RecordId> {
        self.borrowed.lock().get(key).cloned().unwrap_or_default()
    }

    /// Keeps the report of a build for `why --commands`, `push --commands` and the run's counts.
    fn keep_report(&self, store: &Store, job: &Job, report: &Report, watch: &Watch) {
        self.counts.lock().insert(job.name.into(), report.counts);
        if let Err(cause) = report.save(store, job.name, &job.key).and_then(|()| store.trim_commands(self.max_size)) {
            watch.warn(format!("the cached commands of `{}` could not be put in order: {cause}", job.name));
        }
    }
}

/// This is why a command gets no entry. The text completes the sentence "The command is uncacheable because …".
struct Uncacheable(String);

impl Uncacheable {
    fn new(reason: impl Into<String>) -> Self {
        Self(reason.into())
    }
}

impl From<io::Error> for Uncacheable {
    fn from(error: io::Error) -> Self {
        Self(format!("drv could not record it: {error}"))
    }
}

impl From<Errno> for Uncacheable {
    fn from(errno: Errno) -> Self {
        io::Error::from(errno).into()
    }
}

/// A server answers the launchers of one build.
struct Server<'a> {
    cache: &'a CommandCache,
    store: &'a Store,
    spec: &'a Spec,
    toolchain: Hash,
    is_enabled: bool,
    started: i64,
    /// The sandbox's root is reached through its first launcher.
    view: OnceLock<View<'a>>,
    entries: Entries<'a>,
    writers: Writers,
    report: Mutex<Report>,
    /// This becomes readable when no process of the build is left.
    build_ended: BorrowedFd<'a>,
    watch: &'a Watch,
}

/// Runs a build's script as [`sandbox::run`] does, and serves its cached commands meanwhile.
pub fn run(
    context: Context,
    job: &Job,
    build: &Build,
    spec: &mut Spec,
    log: &mut dyn Write,
    watch: &Watch,
) -> Result<Usage, sandbox::Error> {
    let Context { store, commands: cache, .. } = context;
    let listener = spec.listen_for_commands()?;
    let (build_ended, end_of_build) = io::pipe()?;
    let toolchain = job.hashes(|role| *role == Role::Toolchain).pop().ok_or(Errno::EINVAL)?;
    let bundle_key = bundle::key(job.name, toolchain, build);
    let server = Server {
        cache,
        store,
        spec,
        toolchain,
        // The order of a directory, which `--vary` changes, is not observed. Nor is a GPU.
        is_enabled: cache.is_enabled && !spec.shuffle && !spec.gpu,
        // Some file systems round times down to whole seconds.
        started: clock::coarse_now() - 2 * clock::SECOND,
        view: OnceLock::new(),
        entries: Entries::new(context, job.name, bundle_key, watch),
        writers: Writers::default(),
        report: Mutex::new(Report::new(toolchain, bundle_key)),
        build_ended: build_ended.as_fd(),
        watch,
    };
    let usage = thread::scope(|scope| {
        scope.spawn(|| server.accept(&listener, scope));
        let usage = sandbox::run(server.spec, log, watch);
        drop(end_of_build);
        usage
    });
    cache.borrowed.lock().insert(job.key, server.entries.borrowed_bundles());
    let mut report = server.report.into_inner();
    if !report.commands.is_empty() && !cache.is_second_build {
        report.explain_new_keys(store, job.name);
        if usage.is_ok() {
            server.entries.prune_shared_dir(&report.entries);
        }
        cache.keep_report(store, job, &report, watch);
    }
    usage
}

/// Takes over the report of a build that ran on a node, with the entries that the node left below `shared_dir`.
pub fn adopt(context: Context, job: &Job, report: &Report, shared_dir: &Path, watch: &Watch) {
    entries::import(context.store, shared_dir, report);
    watch.set_summary(report.counts.to_string());
    context.commands.keep_report(context.store, job, report, watch);
}

impl Server<'_> {
    fn accept<'scope>(&'scope self, listener: &UnixListener, scope: &'scope Scope<'scope, '_>) {
        loop {
            let mut polled = [self.build_ended, listener.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            if poll(&mut polled, PollTimeout::NONE).is_err() {
                continue;
            }
            if polled[0].any() != Some(false) {
                return;
            }
            raise_descriptor_limit();
            match listener.accept() {
                // If no thread can be started, the connection closes and the launcher says so.
                Ok((socket, _)) => _ = thread::Builder::new().spawn_scoped(scope, || self.serve(Connection(socket))),
                // Descriptors have run out, and other commands will give some back.
                Err(_) => thread::sleep(TICK),
            }
        }
    }

    /// Notes that this machine cannot observe commands. Only the first note of a run is shown.
    fn cannot_observe(&self, cause: impl std::fmt::Display) -> Uncacheable {
        if !self.cache.cannot_observe.swap(true, Relaxed) {
            self.watch.warn(format!(
                "commands are not cached, because the kernel cannot report their system calls: {cause}\n  \
                 hint: that takes Linux 5.8 or later, and no other seccomp listener above drv; \
                 `command_cache = false` in the settings turns this note off"
            ));
        }
        Uncacheable::new("the kernel cannot report its system calls")
    }
}

/// Each running command takes about ten of drv's descriptors, and the usual soft limit is 1,024.
fn raise_descriptor_limit() {
    static RAISED: std::sync::Once = std::sync::Once::new();
    RAISED.call_once(|| {
        if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
            _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
        }
    });
}
