//! `drv doctor`: whether this machine can build, and how to mend it if not.

use super::{Context, Error, Result, output};
use crate::doctor::{Check, Finding, examine};

/// Say whether this machine can build, and how to mend it if not
#[derive(clap::Args)]
#[command(after_help = "Example:\n  drv doctor --store /scratch/drv")]
pub struct Args {}

pub fn run(_: Args, cx: &Context) -> Result<()> {
    let checks = examine(&cx.settings.store, cx.settings.jobs(), cx.settings.memory())?;
    let can_build = !checks.iter().any(|check| check.finding.is_failure());
    if cx.json {
        output::json(&serde_json::json!({ "can_build": can_build, "checks": checks }))?;
    } else {
        for Check { name, finding: Finding { verdict, detail, remedy } } in checks {
            let text = remedy.iter().fold(detail, |text, remedy| format!("{text}\nhint: {remedy}"));
            out!("{verdict:8}{name:9}{}", text.replace('\n', &format!("\n{:17}", "")))?;
        }
        out!("this machine {} build", if can_build { "can" } else { "cannot" })?;
    }
    if can_build { Ok(()) } else { Err(Error::exit(1)) }
}
