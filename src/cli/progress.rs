//! What a run is doing: live lines on a terminal, and plain ones elsewhere.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use console::style;
use crossbeam_channel::{RecvTimeoutError, Sender, bounded};
use indicatif::{ProgressBar, ProgressStyle};

use super::Error;
use super::output::{LIVE, printable};
use crate::derivation::{Action, Derivation, Step};
use crate::limit::{show_duration, show_size};
use crate::realise::run::{Failure, StepState};
use crate::realise::{Activity, Event};
use crate::store::Store;
use crate::text::Tail;
use crate::watch::{Progress, TICK, Watch};

/// An error shows this many lines of a failed build's log.
const TAIL_LINES: usize = 25;
/// This much of the log's end is searched for an earlier error.
const TAIL_BYTES: u64 = 16 << 10;
/// Work that ends sooner than this gets no live line.
const MIN_SHOWN: Duration = Duration::from_millis(100);

/// A line shows one piece of work on a terminal.
struct Line {
    title: String,
    watch: Watch,
    since: Instant,
    bar: Option<Bar>,
}

struct Bar(ProgressBar);

impl Bar {
    fn at_top() -> Self {
        let style = ProgressStyle::with_template("{wide_msg}").unwrap_or_else(|_| ProgressStyle::default_spinner());
        Self(LIVE.insert(0, ProgressBar::no_length().with_style(style)))
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.0.finish_and_clear();
        LIVE.remove(&self.0);
    }
}

impl Line {
    fn new(title: String, watch: &Watch) -> Self {
        Self { title, watch: watch.clone(), since: Instant::now(), bar: None }
    }

    fn draw(&mut self) {
        let elapsed = self.since.elapsed();
        if elapsed < MIN_SHOWN {
            return;
        }
        let Progress { done, total, line, summary } = self.watch.progress();
        let Bar(bar) = self.bar.get_or_insert_with(Bar::at_top);
        bar.set_position(done);
        let rate = show_size(bar.per_sec() as u64);
        let bytes = match (done, total) {
            (0, 0) => String::new(),
            (_, 0) => format!("{}, {rate}/s  ", show_size(done)),
            _ => format!("{} of {}, {rate}/s  ", show_size(done), show_size(total)),
        };
        let line = style(printable(&line).replace(['\n', '\t'], " ")).for_stderr().dim();
        let summary = if summary.is_empty() { summary } else { format!("{summary}  ") };
        bar.set_message(format!("{}  {}  {summary}{bytes}{line}", self.title, show_duration(elapsed)));
    }
}

/// A phase is the live line of work that is no part of a run. It is redrawn by its own thread until it is dropped.
pub struct Phase {
    stop: Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Phase {
    /// Returns `None` if standard error is no terminal.
    pub fn start(title: &str, watch: &Watch) -> Option<Self> {
        if LIVE.is_hidden() {
            return None;
        }
        let (stop, stopped) = bounded(1);
        let mut line = Line::new(title.into(), watch);
        let thread = thread::spawn(move || {
            while stopped.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                line.draw();
            }
        });
        Some(Self { stop, thread: Some(thread) })
    }
}

impl Drop for Phase {
    fn drop(&mut self) {
        _ = self.stop.send(());
        _ = self.thread.take().map(JoinHandle::join);
    }
}

/// The display shows the events of a session.
#[derive(Default)]
pub struct Display {
    phase: Option<Phase>,
    lines: HashMap<Step, Line>,
    summary: Option<Bar>,
}

/// Returns what a step is said to be doing, and to have done.
fn verbs(action: &Action) -> [&'static str; 2] {
    match action {
        action if action.is_test() => ["testing", "tested"],
        Action::Build(_) => ["building", "built"],
        Action::Unpack(_) => ["unpacking", "unpacked"],
        Action::Patch => ["patching", "patched"],
        Action::Merge(_) => ["merging", "merged"],
        Action::Local(_) => ["copying", "copied"],
        action if action.is_download() => ["fetching", "fetched"],
        _ => ["assembling", "assembled"],
    }
}

impl Display {
    pub fn show(&mut self, event: Event, store: &Store) {
        match event {
            Event::Recipes(recipes) => note!("using {recipes}"),
            Event::Locked(name) => note!("locked {name}"),
            Event::Pulled(name) => note!("pulled {name}"),
            Event::PhaseStarted { title, watch } => self.phase = Phase::start(title, watch),
            Event::PhaseEnded => self.phase = None,
            Event::StepStarted { step, derivation, activity, watch } => {
                let verb = match activity {
                    Activity::Running => verbs(&derivation.action)[0],
                    Activity::Pulling => "pulling",
                    Activity::Verifying => "verifying",
                };
                let title = format!("{verb} {}", derivation.name);
                if LIVE.is_hidden() && activity == Activity::Running && matches!(derivation.action, Action::Build(_)) {
                    note!("{title}");
                }
                self.lines.insert(step, Line::new(title, watch));
            }
            Event::StepEnded { step, derivation, state, took } => {
                let summary = self.lines.remove(&step).map(|line| line.watch.progress().summary).unwrap_or_default();
                let summary = if summary.is_empty() { summary } else { format!(" (commands: {summary})") };
                let verb = match state {
                    StepState::Built if !derivation.internal => verbs(&derivation.action)[1],
                    StepState::Substituted if !derivation.internal => "pulled",
                    _ => return,
                };
                note!("{} {} in {}{summary}", style(verb).for_stderr().green(), derivation.name, show_duration(took));
            }
            Event::StepFailed { derivation, failure } => explain(derivation, failure, store).print(Some(store.dir())),
            Event::Tick { .. } if LIVE.is_hidden() => {}
            Event::Tick { settled, total, remaining } => {
                let left = remaining.map(|left| format!(", about {} left", show_duration(left))).unwrap_or_default();
                let text = style(format!("{settled} of {total} steps{left}")).for_stderr().bold();
                self.summary.get_or_insert_with(Bar::at_top).0.set_message(text.to_string());
                self.lines.values_mut().for_each(Line::draw);
            }
            Event::RunEnded => *self = Self::default(),
            Event::Error(error) => Error::new(error).with_hint(error.hint()).print(Some(store.dir())),
        }
    }
}

fn explain(derivation: &Derivation, Failure { key, error, kept, .. }: &Failure, store: &Store) -> Error {
    let name = &derivation.name;
    let cause = error.to_string();
    let (first_line, rest) = cause.split_at(cause.find('\n').unwrap_or(cause.len()));
    let verb = if derivation.action.is_download() { "cannot be fetched" } else { "failed" };
    let mut message = format!("`{name}` {verb}: {first_line}\n  --> {}{rest}", derivation.origin);
    let mut hint = error.hint();
    if let Action::Build(_) = derivation.action {
        let tail = if error.has_log() { tail(&store.log_path(key)) } else { Vec::new() };
        for line in &tail {
            message += &format!("\n  | {line}");
        }
        if let Some(kept) = kept {
            message += &format!("\n  its directory is kept at `{}`", kept.display());
        }
        let enter = format!("`drv shell --build {name}` opens its sandbox");
        hint.get_or_insert(if tail.is_empty() {
            enter
        } else {
            format!("`drv log {name}` has the whole log, and {enter}")
        });
    }
    Error::new(message).with_hint(hint)
}

/// Returns the end of a log. A parallel build goes on after an error, so an earlier line that reports one comes first.
fn tail(log: &Path) -> Vec<String> {
    let Ok(Tail { mut lines, .. }) = File::open(log).and_then(|log| Tail::read(log, TAIL_BYTES)) else {
        return Vec::new();
    };
    let end = lines.split_off(lines.len().saturating_sub(TAIL_LINES));
    match lines.into_iter().find(|line| line.contains("error: ") || line.contains(": *** ")) {
        Some(first_error) => [first_error, "…".into()].into_iter().chain(end).collect(),
        None => end,
    }
}
