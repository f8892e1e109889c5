//! One cached command, from the launcher's request to its exit: replay an entry, or run the command and record one.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::time::Instant;

use bstr::{BString, ByteSlice};
use fs_err as fs;
use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::libc::AT_FDCWD;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::{Mode, fstat};

use super::connection::{Connection, Request, Submission, Verdict};
use super::entry::Entry;
use super::observer::Observer;
use super::process::Process;
use super::recorder::{Look, Recorder};
use super::replay::{self, Mismatch, Replay};
use super::report::Outcome;
use super::resolve::{Follow, resolve};
use super::streams::{Shape, Streams};
use super::view::View;
use super::{Server, Uncacheable};
use crate::sandbox::CACHED;
use crate::store::CommandEntry;
use crate::tree::Hash;

/// Raise the number whenever drv would record or replay a command in another way.
const KEY_TAG: &str = "drv command key 1";

struct Command<'a, 'build> {
    server: &'a Server<'build>,
    connection: Connection,
    launcher: Process,
    request: Request,
    directory: BString,
    started: Instant,
}

/// This is a command that can be looked up and recorded.
struct Cacheable<'a> {
    view: &'a View<'a>,
    streams: Streams,
    key: Hash,
}

/// This entry's observations hold, and its file is whole.
struct Hit {
    stored: CommandEntry,
    entry: Entry,
    times: Vec<i64>,
    /// The file stands at the entry's body.
    file: fs::File,
}

impl<'a> Server<'a> {
    /// Serves one launcher. An error here means that the launcher has gone, and then there is nobody to tell.
    pub(super) fn serve(&self, connection: Connection) {
        let Ok(request) = connection.read_request() else { return };
        let Ok(launcher) = connection.peer() else { return };
        let directory = launcher.link("cwd").ok().flatten().unwrap_or_default();
        _ = Command { server: self, connection, launcher, request, directory, started: Instant::now() }.serve();
    }

    fn view(&self, launcher: Process) -> io::Result<&View<'a>> {
        if let Some(view) = self.view.get() {
            return Ok(view);
        }
        let root = open(&launcher.proc_path("root"), OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?;
        let view = View::new(root, self.store, self.spec, self.started)?;
        // This fails unless the root is the sandbox's, which a reused process id might not give.
        let socket = fstat(view.open(crate::sandbox::COMMAND_SOCKET.as_bytes(), OFlag::O_PATH)?)?;
        if socket.st_ino != fs::metadata(self.spec.command_socket())?.ino() {
            return Err(Errno::ESRCH.into());
        }
        Ok(self.view.get_or_init(|| view))
    }
}

impl<'a> Command<'a, '_> {
    fn serve(&self) -> io::Result<()> {
        if !self.server.is_enabled {
            return self.run_unobserved(Outcome::Ran("the command cache is off".into()));
        }
        let cacheable = match self.examine() {
            Ok(cacheable) => cacheable,
            Err(Uncacheable(reason)) => return self.run_unobserved(Outcome::Uncacheable(reason)),
        };
        match self.look_up(&cacheable) {
            Ok(hit) => self.replay(&cacheable, hit),
            Err(mismatch) => self.run_observed(cacheable, mismatch),
        }
    }

    /// Works out the key.
    fn examine(&self) -> Result<Cacheable<'a>, Uncacheable> {
        let Self { server, launcher, request, directory, .. } = self;
        let descriptors = launcher.descriptors(request.socket).map_err(|cause| match cause.kind() {
            io::ErrorKind::Unsupported | io::ErrorKind::PermissionDenied => server.cannot_observe(cause),
            _ => cause.into(),
        })?;
        let view = server.view(*launcher)?;
        let program = fs::metadata(launcher.proc_path("exe"))?;
        let expected = fstat(view.open(CACHED.as_bytes(), OFlag::O_PATH)?)?;
        if program.dev() != expected.st_dev || program.ino() != expected.st_ino {
            return Err(Uncacheable::new(format!("it was not started by `{CACHED}` itself")));
        }
        if directory.is_empty() {
            return Err(Uncacheable::new("its working directory has been removed"));
        }
        let streams = Streams::new(*launcher, descriptors)?;
        // The prefix's path decides which directories the toolchain seems to have.
        let sandbox = (server.toolchain, &server.spec.prefix);
        let process = (directory, launcher.field("status", "Umask")?, streams.shapes());
        let key =
            Hash::tagged(KEY_TAG, &(sandbox, process, &request.arguments, &request.environment, request.ignore_sizes));
        Ok(Cacheable { view, streams, key })
    }

    /// Finds an entry that holds. On a miss, this returns the mismatch of the entry that came closest, if there is one.
    fn look_up(&self, Cacheable { view, key, .. }: &Cacheable) -> Result<Hit, Option<Mismatch>> {
        let entries = &self.server.entries;
        let mut closest: Option<Mismatch> = None;
        let mut search = |candidates: Vec<CommandEntry>| {
            for stored in candidates {
                let Some((entry, file)) = entries.read(&stored) else { continue };
                match replay::check(view, &entry) {
                    Ok(times) if entries.is_whole(&stored, &file) => return Some(Hit { stored, entry, times, file }),
                    Ok(_) => {}
                    Err(mismatch) if closest.as_ref().is_some_and(|it| it.position >= mismatch.position) => {}
                    Err(mismatch) => closest = Some(mismatch),
                }
            }
            None
        };
        let local = entries.local(key);
        let is_known = !local.is_empty();
        search(local).or_else(|| search(entries.remote(key, is_known))).ok_or(closest)
    }

    fn replay(&self, Cacheable { view, streams, .. }: &Cacheable, hit: Hit) -> io::Result<()> {
        let replay = Replay { view, streams, writer: self.server.writers.join(), times: &hit.times };
        let replayed = Entry::read_body(hit.file).and_then(|mut body| replay.apply(&hit.entry, &mut body));
        drop(replay);
        if let Err(cause) = replayed {
            // Some effects may have been applied, so running the command now could give another result.
            if self.server.watch.check().is_ok() {
                let program = self.request.arguments.first().map(|name| name.to_str_lossy()).unwrap_or_default();
                self.server.watch.warn(format!(
                    "the cached command `{program}` could not be replayed: {cause}\n  \
                     hint: `--no-command-cache` runs every command"
                ));
            }
            self.report(Outcome::Uncacheable(format!("its replay failed: {cause}")), None);
            return self.connection.answer(Verdict::Failed);
        }
        self.server.entries.mark_used(&hit.stored);
        self.report(Outcome::Replayed, Some(&hit.stored));
        self.connection.answer(Verdict::Replayed)
    }

    /// Has the launcher become the command, and waits only to learn how long it takes.
    fn run_unobserved(&self, outcome: Outcome) -> io::Result<()> {
        let process = self.launcher.open();
        self.connection.answer(Verdict::Run)?;
        if let Ok(process) = process {
            let mut polled = [process.as_fd(), self.server.build_ended].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            while poll(&mut polled, PollTimeout::NONE) == Err(Errno::EINTR) {}
        }
        self.report(outcome, None);
        Ok(())
    }

    fn run_observed(&self, Cacheable { view, streams, key }: Cacheable, mismatch: Option<Mismatch>) -> io::Result<()> {
        let connection = &self.connection;
        let mut recorder = Recorder::new(view, streams, self.server.writers.join());
        if let Err(Uncacheable(reason)) = self.observe_inherited(&mut recorder) {
            drop(recorder);
            return self.run_unobserved(Outcome::Uncacheable(reason));
        }
        let outputs = recorder.streams.output_pipes()?;
        let (listener, pipes) = match connection.start_observing(&recorder.streams)? {
            Submission::Observed { listener, pipes } => (listener, pipes),
            Submission::Refused(errno) => {
                drop((recorder, outputs));
                let Uncacheable(reason) = self.server.cannot_observe(errno.desc());
                connection.read_status()?;
                self.report(Outcome::Uncacheable(reason), None);
                return connection.release();
            }
        };
        let mut observer = Observer::new(recorder, listener, pipes, outputs, self.request.ignore_sizes);
        observer.serve_until(connection.as_fd())?;
        let status = connection.read_status();
        observer.drain()?;
        let saved = match (&status, observer.take_recording()) {
            (Ok(status), recording) if status.success() => recording.and_then(|recorder| self.save(&recorder, key)),
            (Ok(_), _) => Err(Uncacheable::new("it failed")),
            (Err(_), _) => Err(Uncacheable::new("it was killed")),
        };
        match (saved, mismatch) {
            (Ok(stored), Some(mismatch)) => self.report(Outcome::Ran(mismatch.description), Some(&stored)),
            (Ok(stored), None) => self.report(Outcome::New, Some(&stored)),
            (Err(Uncacheable(reason)), _) => self.report(Outcome::Uncacheable(reason), None),
        }
        // Even if the launcher has gone, the processes that it left need their calls answered.
        _ = connection.release();
        observer.serve_remaining(self.server.build_ended)
    }

    /// Observes the working directory and the input files, which the command uses without naming them.
    fn observe_inherited(&self, recorder: &mut Recorder) -> Result<(), Uncacheable> {
        let mut paths = vec![self.directory.clone()];
        for (_, shape) in recorder.streams.shapes() {
            if let Shape::Input { path, .. } = shape {
                paths.push(path.clone());
            }
        }
        for path in paths {
            if let Some(path) = resolve(recorder, self.launcher, AT_FDCWD, &path, Follow::Yes)? {
                recorder.look(&path, Look::Read)?;
            }
        }
        Ok(())
    }

    fn save(&self, recorder: &Recorder, key: Hash) -> Result<CommandEntry, Uncacheable> {
        let check_alone = || match recorder.writer.conflict() {
            Some(path) => Err(Uncacheable::new(format!("another command changed `{path}` while it ran"))),
            None => Ok(()),
        };
        check_alone()?;
        let entry = recorder.to_entry(key)?;
        let write = |out: &mut dyn io::Write| {
            entry.write(out, |body| recorder.write_body(&entry, body))?;
            check_alone().map_err(|Uncacheable(reason)| io::Error::other(reason))
        };
        Ok(self.server.entries.add(&key, write)?)
    }

    fn report(&self, outcome: Outcome, entry: Option<&CommandEntry>) {
        let took = self.started.elapsed();
        let mut report = self.server.report.lock();
        report.add(&self.request, &self.directory, outcome, took, entry);
        self.server.watch.set_summary(report.counts.to_string());
    }
}
