//! A saved run as one HTML page, with no script and nothing to load, or as JSON; and test results as
//! XML. Nothing here prints.

mod drawing;
mod filter;
mod junit;
mod layout;
mod page;
mod steps;
mod timeline;

pub use filter::Filter;
pub use junit::junit;
pub use page::Page;

use serde_json::{Value, json};

use crate::realise::run::{Run, StepState};
use crate::text::timestamp;

pub fn targets(run: &Run) -> impl ExactSizeIterator<Item = &str> {
    run.targets.iter().map(|&target| run.outline.vertices[target].name.as_str())
}

pub fn verdict(run: &Run) -> &'static str {
    match (run.count(StepState::Failed), run.targets.iter().all(|&target| run.has_made(target))) {
        (1.., _) => "failed",
        (0, true) => "succeeded",
        (0, false) => "stopped",
    }
}

pub fn summary(run: &Run) -> Value {
    json!({
        "targets": targets(run).collect::<Vec<_>>(),
        "recipes": run.outline.project,
        "started": timestamp(run.started),
        "seconds": run.elapsed.as_secs_f64(),
        "verdict": verdict(run),
    })
}

/// Returns a run with every step.
pub fn details(run: &Run) -> Value {
    let steps = run.outline.vertices.iter().zip(&run.results).map(|(vertex, result)| {
        json!({
            "name": vertex.name,
            "kind": vertex.kind,
            "state": result.state,
            "start": result.span.as_ref().map(|span| span.start.as_secs_f64()),
            "seconds": result.span.as_ref().map(|_| result.duration().as_secs_f64()),
            "peak_memory": Some(result.peak_memory).filter(|&bytes| bytes > 0),
            "size": result.size,
            "error": result.error,
        })
    });
    let mut whole = summary(run);
    whole["critical_path"] = run.critical_path().into_iter().map(|index| &*run.outline.vertices[index].name).collect();
    whole["steps"] = steps.collect();
    whole
}
