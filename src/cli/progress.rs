//! What a run is doing: live lines on a terminal, and plain ones elsewhere.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use console::style;
use crossbeam_channel::{RecvTimeoutError, bounded};
use indicatif::{ProgressBar, ProgressStyle};

use super::Error;
use super::output::{LIVE, printable};
use crate::derivation::{Action, Graph, Step};
use crate::limit::{show_duration, show_size};
use crate::realise::{Event, Failure, How};
use crate::store::Store;
use crate::text::Tail;
use crate::watch::{Progress, TICK, Watch};

/// How much of a failed build's log is shown.
const TAIL_LINES: usize = 25;
const TAIL_BYTES: u64 = 16 << 10;
/// Work that is over sooner gets no live line.
const GLANCE: Duration = Duration::from_millis(100);

/// One piece of work on a terminal.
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
        if elapsed < GLANCE {
            return;
        }
        let Progress { done, total, line } = self.watch.progress();
        let Bar(bar) = self.bar.get_or_insert_with(Bar::at_top);
        bar.set_position(done);
        let rate = show_size(bar.per_sec() as u64);
        let bytes = match (done, total) {
            (0, 0) => String::new(),
            (_, 0) => format!("{}, {rate}/s  ", show_size(done)),
            _ => format!("{} of {}, {rate}/s  ", show_size(done), show_size(total)),
        };
        let line = style(printable(&line).replace(['\n', '\t'], " ")).for_stderr().dim();
        bar.set_message(format!("{}  {}  {bytes}{line}", self.title, show_duration(elapsed)));
    }
}

/// A live line for work that is no part of a run.
pub fn during<T>(title: String, watch: &Watch, work: impl FnOnce(&Watch) -> T) -> T {
    if LIVE.is_hidden() {
        return work(watch);
    }
    thread::scope(|scope| {
        let ((_working, over), mut line) = (bounded::<()>(0), Line::new(title, watch));
        scope.spawn(move || {
            while over.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                line.draw();
            }
        });
        work(watch)
    })
}

pub struct Display<'a> {
    graph: &'a Graph,
    store: &'a Store,
    lines: HashMap<Step, Line>,
    summary: Option<Bar>,
}

/// What a step is said to be doing, and to have done.
fn verbs(action: &Action) -> [&'static str; 2] {
    match action {
        Action::Build(_) => ["building", "built"],
        Action::Unpack(_) => ["unpacking", "unpacked"],
        Action::Patch => ["patching", "patched"],
        Action::Merge(_) => ["merging", "merged"],
        Action::Local(_) => ["copying", "copied"],
        action if action.is_download() => ["fetching", "fetched"],
        _ => ["assembling", "assembled"],
    }
}

impl<'a> Display<'a> {
    pub fn new(graph: &'a Graph, store: &'a Store) -> Self {
        Self { graph, store, lines: HashMap::new(), summary: None }
    }

    pub fn show(&mut self, event: Event) {
        match event {
            Event::Started { step, is_pull, watch } => {
                let derivation = &self.graph[step];
                let title =
                    format!("{} {}", if is_pull { "pulling" } else { verbs(&derivation.action)[0] }, derivation.name);
                if !LIVE.is_hidden() {
                    self.lines.insert(step, Line::new(title, watch));
                } else if !is_pull && matches!(derivation.action, Action::Build(_)) {
                    note!("{title}");
                }
            }
            Event::Ended { step, how, took } => {
                self.lines.remove(&step);
                let derivation = &self.graph[step];
                let verb = match how {
                    How::Built if !derivation.internal => verbs(&derivation.action)[1],
                    How::Substituted if !derivation.internal => "pulled",
                    _ => return,
                };
                note!("{} {} in {}", style(verb).for_stderr().green(), derivation.name, show_duration(took));
            }
            Event::Failed(failure) => self.explain(failure).print(Some(self.store.dir())),
            Event::Tick { .. } if LIVE.is_hidden() => {}
            Event::Tick { settled, total, remaining } => {
                let left = remaining.map(|left| format!(", about {} left", show_duration(left))).unwrap_or_default();
                let text = style(format!("{settled} of {total} steps{left}")).for_stderr().bold();
                self.summary.get_or_insert_with(Bar::at_top).0.set_message(text.to_string());
                self.lines.values_mut().for_each(Line::draw);
            }
        }
    }

    fn explain(&self, Failure { step, key, error, kept }: &Failure) -> Error {
        let derivation = &self.graph[*step];
        let (name, cause) = (&derivation.name, error.to_string());
        let (first, rest) =
            cause.split_once('\n').map_or((&*cause, String::new()), |(first, rest)| (first, format!("\n{rest}")));
        let verb = if derivation.action.is_download() { "cannot be fetched" } else { "failed" };
        let mut message = format!("`{name}` {verb}: {first}\n  --> {}{rest}", derivation.origin);
        let mut hint = error.hint();
        if let Action::Build(_) = derivation.action {
            let tail = if error.has_log() { tail(&self.store.log_path(key)) } else { Vec::new() };
            tail.iter().for_each(|line| message += &format!("\n  | {line}"));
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
}

fn tail(log: &Path) -> Vec<String> {
    let tail = File::open(log).and_then(|log| Tail::read(log, TAIL_BYTES));
    tail.map_or_else(|_| Vec::new(), |Tail { mut lines, .. }| lines.split_off(lines.len().saturating_sub(TAIL_LINES)))
}
