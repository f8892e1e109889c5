//! `drv realise --dry-run`

use std::fmt::Write;

use serde_json::json;

use super::{Context, Result, output};
use crate::limit::show_size;
use crate::realise::PlannedStep;
use crate::text::counted;

/// Unless `all` is set, the text leaves out intermediate steps.
pub fn print(steps: &[PlannedStep], all: bool, cx: &Context) -> Result<()> {
    if cx.json {
        return output::json(&json!({ "paths": {}, "built": [], "substituted": [], "plan": steps }));
    }
    let shown: Vec<_> = steps.iter().filter(|step| all || !step.is_intermediate).collect();
    for step in &shown {
        out!("{}", describe(step))?;
    }
    if shown.len() < steps.len() {
        note!("`--all` adds {}", counted(steps.len() - shown.len(), "intermediate step"));
    }
    let bytes: u64 = steps.iter().filter(|step| !step.local).filter_map(|step| step.size).sum();
    match (steps.len(), bytes) {
        (0, _) => note!("nothing to do"),
        (count, 0) => note!("{}", counted(count, "step")),
        (count, bytes) => note!("{}, with {} known to be downloaded", counted(count, "step"), show_size(bytes)),
    }
    Ok(())
}

fn describe(step: &PlannedStep) -> String {
    let mut text = format!("{} {} {}", if step.certain { "would" } else { "may" }, step.action, step.name);
    if let Some(size) = step.size {
        _ = write!(text, " ({})", show_size(size));
    }
    if step.local {
        return text + ", from this machine";
    }
    if let Some(pin) = &step.pin {
        _ = write!(text, "\n  pin {pin}");
    }
    for url in &step.urls {
        _ = write!(text, "\n  {url}");
    }
    text
}
