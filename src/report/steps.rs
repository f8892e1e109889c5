//! The table of steps, each of which opens on its details and its log. The style sheet sorts and filters it.

use std::cmp::Reverse;
use std::fmt::{self, Display, Formatter};
use std::fs::File;
use std::time::Duration;

use super::page::{Page, brief, percent};
use super::timeline::place;
use crate::limit::show_size;
use crate::realise::run::{Run, StepResult, StepState};
use crate::store::Store;
use crate::text::Tail;
use crate::text::markup::Html;
use crate::text::{number, some_of};

/// The page holds the end of each log, up to these sizes for one log and for all together.
const LOG_BYTES: u64 = 64 << 10;
const ALL_LOG_BYTES: u64 = 8 << 20;
const MAX_LINKS: usize = 40;

pub struct Log(Tail);

/// Returns the log of each vertex that has one.
pub fn logs(store: &Store, run: &Run) -> Vec<Option<Log>> {
    let ran = |result: &&StepResult| matches!(result.state, StepState::Built | StepState::Failed);
    let share = (ALL_LOG_BYTES / run.results.iter().filter(ran).count().max(1) as u64).min(LOG_BYTES);
    let read = |result: &StepResult| {
        let file = File::open(store.log_path(&result.key?)).ok()?;
        // A log that is newer than the run belongs to a later try.
        file.metadata().ok().filter(|found| found.modified().is_ok_and(|at| at <= run.ended()))?;
        Tail::read(file, if result.state == StepState::Failed { LOG_BYTES } else { share }).ok().map(Log)
    };
    run.results.iter().map(|result| Some(result).filter(ran).and_then(read)).collect()
}

impl Display for Log {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "<div class=\"log\"><pre>")?;
        if self.0.skipped > 0 {
            writeln!(f, "<i>… {} come before this; <b>drv log</b> prints it all</i>", show_size(self.0.skipped))?;
        }
        write!(f, "{}</pre></div>", Html(&self.0.lines.join("\n")))
    }
}

pub fn write(page: &Page, f: &mut Formatter) -> fmt::Result {
    let Run { results, outline, elapsed, .. } = page.run;
    let steps = || 0..results.len();
    let ranks = |key: &dyn Fn(&StepResult) -> u128| {
        let mut order = Vec::from_iter(steps());
        let mut ranks = vec![0; results.len()];
        order.sort_by_key(|&index| Reverse(key(&results[index])));
        for (rank, index) in order.into_iter().enumerate() {
            ranks[index] = rank;
        }
        ranks
    };
    let start = |result: &StepResult| result.span.as_ref().map_or(Duration::MAX, |span| span.start);
    let by_start = ranks(&|result| u128::MAX - start(result).as_nanos());
    let by_memory = ranks(&|result| result.peak_memory.into());
    let by_size = ranks(&|result| result.size.unwrap_or(0).into());
    let mut by_time = Vec::from_iter(steps());
    by_time.sort_by_key(|&index| {
        (results[index].state != StepState::Failed, Reverse(results[index].duration()), results[index].state)
    });
    let mut users = vec![Vec::new(); results.len()];
    let inputs = outline.edges(|_| true);
    for user in steps() {
        for &input in &inputs[user] {
            users[input].push(user);
        }
    }
    let is_minor = |index: usize| outline.vertices[index].internal && results[index].state != StepState::Failed;

    write!(f, "<section id=\"steps\"><h2>Steps</h2><p class=\"filters\">")?;
    for (filter, title, steps) in [
        ("declared", "Declared", steps().filter(|&index| !is_minor(index)).count()),
        ("builds", "Builds", outline.vertices.iter().filter(|vertex| vertex.kind == "build").count()),
        ("critical", "Critical path", page.path.len()),
        ("cached", "Cache hits", page.run.count(StepState::Substituted)),
        ("failed", "Failed", page.run.count(StepState::Failed)),
        ("all", "All", results.len()),
    ] {
        if steps > 0 && (filter != "all" || (0..steps).any(is_minor)) {
            f.write_str(&choice("only", filter, &format!("{title} <small>{}</small>", number(steps))))?;
        }
    }
    write!(f, "</p><div class=\"table\"><div class=\"head\"><span>Step</span><span>Kind</span><span>State</span>")?;
    for (key, title) in [("start", "When"), ("time", "Time"), ("memory", "Peak memory"), ("size", "Size")] {
        f.write_str(&choice("by", key, title))?;
    }
    writeln!(f, "</div>")?;

    let most = |key: fn(&StepResult) -> f64| results.iter().map(key).fold(0.0, f64::max);
    let seconds = |result: &StepResult| result.duration().as_secs_f64();
    let [longest, highest_peak, largest] =
        [most(seconds), most(|result| result.peak_memory as f64), most(|result| result.size.unwrap_or(0) as f64)];
    for index in by_time {
        let vertex = &outline.vertices[index];
        let result = &results[index];
        let class = page.class(index);
        let build = if vertex.kind == "build" { " build" } else { "" };
        let minor = if is_minor(index) { " minor" } else { "" };
        let ranks = format!("--start:{};--memory:{};--size:{}", by_start[index], by_memory[index], by_size[index]);
        write!(f, "<details class=\"{class}{build}{minor}\" style=\"{ranks}\"><summary><b>{}</b>", page.name(index))?;
        write!(f, "<span>{}</span><span class=\"state\">{}</span>", Html(&vertex.kind), result.state.words())?;
        let bar = result.span.as_ref().map(|span| format!("<i style=\"{}\"></i>", place(span, *elapsed)));
        write!(f, "<span class=\"when\">{}</span>", bar.unwrap_or_default())?;
        amount(f, result.span.as_ref().map(|_| (brief(result.duration()), seconds(result))), longest)?;
        let bytes = |bytes: u64| (show_size(bytes), bytes as f64);
        amount(f, Some(result.peak_memory).filter(|&peak| peak > 0).map(bytes), highest_peak)?;
        amount(f, result.size.map(bytes), largest)?;
        write!(f, "</summary>")?;
        details(page, f, index, &inputs[index], &users[index])?;
        writeln!(f, "</details>")?;
    }
    writeln!(f, "</div></section>")
}

fn choice(group: &str, key: &str, title: &str) -> String {
    let checked = if matches!(key, "declared" | "time") { " checked" } else { "" };
    format!("<label><input type=\"radio\" name=\"{group}\" id=\"{group}-{key}\"{checked}>{title}</label>")
}

/// Writes a figure, over a bar that shows its share of the greatest.
fn amount(f: &mut Formatter, amount: Option<(String, f64)>, greatest: f64) -> fmt::Result {
    match amount {
        Some((text, value)) => {
            write!(f, "<span class=\"amount\" style=\"--share:{}\">{text}</span>", percent(value, greatest))
        }
        None => f.write_str("<span></span>"),
    }
}

/// A link to something inside a closed `<details>` opens it, so the id is here.
fn details(page: &Page, f: &mut Formatter, index: usize, inputs: &[usize], users: &[usize]) -> fmt::Result {
    let vertex = &page.run.outline.vertices[index];
    let result = &page.run.results[index];
    let links = |steps: &[usize]| some_of(steps.iter().map(|&step| page.link(step)), MAX_LINKS);
    write!(f, "<div id=\"s{index}\"><dl>")?;
    for (title, value) in [
        ("Declared at", Html(&vertex.origin).to_string()),
        ("Object", result.object.map(|object| object.short()).unwrap_or_default()),
        ("Needs", links(inputs)),
        ("Needed by", links(users)),
        ("Error", Html(result.error.as_deref().unwrap_or_default()).to_string()),
    ] {
        if !value.is_empty() {
            write!(f, "<dt>{title}</dt><dd>{value}</dd>")?;
        }
    }
    write!(f, "</dl>")?;
    page.logs[index].iter().try_for_each(|log| log.fmt(f))?;
    write!(f, "</div>")
}
