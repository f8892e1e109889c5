//! The page as a whole: its head, figures, failures and causes.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use super::steps::{self, Log};
use super::{drawing, timeline};
use super::{targets, verdict};
use crate::explain::render::causes::{CauseList, evidence, headline};
use crate::explain::{self, Cause, Side};
use crate::limit::{show_duration, show_size};
use crate::realise::run::{Run, StepState};
use crate::store::Result;
use crate::store::Store;
use crate::text::markup::Html;
use crate::text::{counted, moment, number, some_of};

const MAX_CAUSES: usize = 30;
const MAX_FAILURES: usize = 20;

pub struct Page<'a> {
    pub run: &'a Run,
    /// `path` is the critical path, and `critical` says for each vertex whether it lies on that.
    pub path: Vec<usize>,
    pub critical: Vec<bool>,
    pub logs: Vec<Option<Log>>,
    causes: Vec<Cause>,
}

impl<'a> Page<'a> {
    pub fn new(store: &Store, run: &'a Run) -> Result<Self> {
        let path = run.critical_path();
        let mut critical = vec![false; run.results.len()];
        for &index in &path {
            critical[index] = true;
        }
        let causes = match run.predecessor(store)? {
            Some((earlier, pairs)) => explain::causes(store, [Side::past(&earlier), Side::past(run)], &pairs)?,
            None => Vec::new(),
        };
        Ok(Self { run, path, critical, logs: steps::logs(store, run), causes })
    }

    pub fn name(&self, index: usize) -> Html<'a> {
        Html(&self.run.outline.vertices[index].name)
    }

    pub fn link(&self, index: usize) -> String {
        format!("<a href=\"#s{index}\">{}</a>", self.name(index))
    }

    /// Returns the class by which the style sheet colours a step.
    pub fn class(&self, index: usize) -> String {
        let state = match self.run.results[index].state {
            StepState::Built if self.run.outline.vertices[index].kind == "build" => "built",
            StepState::Built => "prepared",
            StepState::Substituted => "cached",
            StepState::Failed => "failed",
            StepState::Blocked => "blocked",
            _ => "idle",
        };
        format!("{state}{}", if self.critical[index] { " critical" } else { "" })
    }

    /// Returns a step's tooltip.
    pub fn tip(&self, index: usize) -> String {
        let result = &self.run.results[index];
        let took = result.span.as_ref().map(|_| format!(", {}", brief(result.duration()))).unwrap_or_default();
        format!("{}: {}{took}", self.name(index), result.state.words())
    }

    fn figures(&self, f: &mut Formatter) -> fmt::Result {
        let Run { results, elapsed, .. } = self.run;
        let sum =
            |steps: &mut dyn Iterator<Item = usize>| steps.map(|index| results[index].duration()).sum::<Duration>();
        let [ran, cached, failed] =
            [StepState::Built, StepState::Substituted, StepState::Failed].map(|state| self.run.count(state));
        let made = results.iter().filter(|result| matches!(result.state, StepState::Built | StepState::Substituted));
        let peak_step = (0..results.len()).max_by_key(|&index| results[index].peak_memory);
        let peak_step = peak_step.filter(|&index| results[index].peak_memory > 0);
        let figures = [
            ("Wall time", brief(*elapsed), format!("{} of work", brief(sum(&mut (0..results.len()))))),
            ("Critical path", brief(sum(&mut self.path.iter().copied())), counted(self.path.len(), "step")),
            ("Ran", number(ran + failed), format!("of {}", counted(results.len(), "step"))),
            ("Cache hits", number(cached), format!("{} already present", number(self.run.count(StepState::Present)))),
            (
                "Peak memory",
                peak_step.map_or("–".into(), |index| show_size(results[index].peak_memory)),
                peak_step.map_or("not measured".into(), |index| self.link(index)),
            ),
            ("Results", show_size(made.filter_map(|result| result.size).sum()), "before sharing".into()),
        ];
        f.write_str("<dl class=\"figures\">")?;
        for (title, figure, aside) in figures {
            write!(f, "<div><dt>{title}</dt><dd>{figure}</dd><dd>{aside}</dd></div>")?;
        }
        writeln!(f, "</dl>")
    }

    fn failures(&self, f: &mut Formatter) -> fmt::Result {
        let failed = self.run.results.iter().enumerate().filter(|(_, result)| result.state == StepState::Failed);
        for (index, result) in failed.take(MAX_FAILURES) {
            write!(f, "<section class=\"failure\"><h2>{} failed</h2>", self.link(index))?;
            write!(f, "<p class=\"error\">{}</p>", Html(result.error.as_deref().unwrap_or_default()))?;
            self.logs[index].iter().try_for_each(|log| log.fmt(f))?;
            writeln!(f, "</section>")?;
        }
        Ok(())
    }

    fn causes(&self, f: &mut Formatter) -> fmt::Result {
        if self.causes.is_empty() {
            return Ok(());
        }
        let cause_list = CauseList { causes: &self.causes, run: self.run, paths: None };
        write!(f, "<section><h2>What had changed</h2>")?;
        for cause in self.causes.iter().take(MAX_CAUSES) {
            let headline = headline(&cause.change);
            let places = cause_list.places(cause);
            write!(f, "<p class=\"cause\"><b>{}</b> {}</p><pre class=\"diff\">", Html(&headline), Html(&places))?;
            for line in evidence(&cause.change) {
                let tag = match line.chars().next() {
                    Some('-') => "del",
                    Some('+') => "ins",
                    _ => "span",
                };
                write!(f, "<{tag}>{}</{tag}>", Html(&line))?;
            }
            writeln!(f, "</pre>")?;
        }
        if self.causes.len() > MAX_CAUSES {
            write!(f, "<p class=\"aside\">… and {} more.</p>", number(self.causes.len() - MAX_CAUSES))?;
        }
        writeln!(f, "</section>")
    }
}

impl Display for Page<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let title = some_of(targets(self.run).map(Html), 4);
        let verdict = verdict(self.run);
        writeln!(
            f,
            "<!doctype html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n\
             <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
             <title>{title} {verdict} · drv</title>\n<style>\n{}</style></head><body>\n\
             <header><h1>{title} <span class=\"verdict {verdict}\">{verdict}</span></h1>\n\
             <nav><a href=\"#timeline\">Timeline</a><a href=\"#graph\">Graph</a><a href=\"#steps\">Steps</a></nav>\n\
             <p class=\"aside\">{} · {}</p></header><main>",
            include_str!("page.css"),
            moment(self.run.started),
            Html(&self.run.outline.project),
        )?;
        self.figures(f)?;
        self.failures(f)?;
        self.causes(f)?;
        timeline::write(self, f)?;
        drawing::write(self, f)?;
        steps::write(self, f)?;
        writeln!(f, "</main></body></html>")
    }
}

/// Many steps take less than the tenth of a second that `show_duration` stops at.
pub fn brief(duration: Duration) -> String {
    if duration.as_secs() == 0 { format!("{}ms", duration.as_millis()) } else { show_duration(duration) }
}

pub fn percent(part: f64, whole: f64) -> String {
    format!("{:.3}%", if whole > 0.0 { 100.0 * part / whole } else { 0.0 })
}
