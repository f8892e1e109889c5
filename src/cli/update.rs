//! `drv update`

use std::time::Duration;

use serde_json::json;

use super::flags::RealiseFlags;
use super::output::{self, printable};
use super::{Context, Result};
use crate::limit::show_duration;
use crate::realise::{Fit, PatchStatus, Rebuild, Update};
use crate::recipe::{Change, WantedDownload};
use crate::text::{counted, some_of};

/// Move one pin, in its recipe or manifest, and say what follows from that
///
/// With no --to, the pin takes the hash of what it names now. For hrx that accepts edited, new and removed patches.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  drv update hrx-system --to main\n  drv update zlib-src --to https://example.org/zlib-1.3.2.tar.gz"
)]
pub struct Args {
    /// A source, a download, an image or a toolchain
    name: String,
    /// A commit, branch or tag for git; a URL for a download; a tag for an image; a suite or snapshot for Debian packages
    #[arg(long, value_name = "WHAT")]
    to: Option<String>,
    /// Say what would change, and write nothing
    #[arg(short = 'n', long)]
    dry_run: bool,
    #[command(flatten)]
    flags: RealiseFlags,
}

pub fn run(args: Args, cx: &Context) -> Result<()> {
    let update = args.flags.session(cx)?.update(&args.name, args.to.as_deref().map(str::trim))?;
    if !args.dry_run {
        update.edits.save()?;
    }
    if cx.json {
        let rebuild =
            |Rebuild { name, took }: &Rebuild| json!({ "name": name, "seconds": took.map(|took| took.as_secs_f64()) });
        return output::json(&json!({
            "dry_run": args.dry_run,
            "changes": update.edits.changes,
            "patches": update.patches,
            "downloads": update.downloads,
            "rebuild": Vec::from_iter(update.rebuilds.iter().map(rebuild)),
        }));
    }
    lines(&update).iter().try_for_each(|line| out!("{}", printable(line)))?;
    if args.dry_run {
        note!("nothing was written");
    }
    Ok(())
}

fn lines(Update { edits, patches, downloads, rebuilds }: &Update) -> Vec<String> {
    let mut lines = Vec::new();
    for Change { file, key, old, new } in &edits.changes {
        lines.push(format!("{file}: {key}"));
        lines.extend(old.iter().map(|old| format!("  - {old}")).chain(new.iter().map(|new| format!("  + {new}"))));
    }
    if edits.changes.is_empty() {
        lines.push("the pin is up to date".into());
    }
    for PatchStatus { source, name, status, reason } in patches {
        lines.push(match status {
            Fit::Applies => format!("applies   {name}"),
            Fit::Upstream => format!("upstream  {name}: `{source}` has its changes, so remove it"),
            Fit::Fails => format!("FAILS     {name}: {}", reason.as_deref().unwrap_or_default()),
        });
    }
    for WantedDownload { key, url, sha256, pinned } in downloads {
        let url = url.as_deref().unwrap_or("URL");
        lines.push(match pinned {
            Some(_) => format!(
                "wants     another `{key}`: drv update {key} --to {}",
                shlex::try_quote(url).unwrap_or_default()
            ),
            None => format!("may want  `{key}`, which `downloads` lacks: {url} (sha256 {sha256})"),
        });
    }
    lines.push(summary(rebuilds));
    lines
}

fn summary(rebuilds: &[Rebuild]) -> String {
    if rebuilds.is_empty() {
        return "nothing will be rebuilt".into();
    }
    let total: Duration = rebuilds.iter().filter_map(|rebuild| rebuild.took).sum();
    let time = match rebuilds.iter().filter(|rebuild| rebuild.took.is_none()).count() {
        0 => format!("about {} last time", show_duration(total)),
        unknown if unknown == rebuilds.len() => "never built here".into(),
        unknown => {
            format!("about {} last time, and {} never ran here", show_duration(total), counted(unknown, "build"))
        }
    };
    format!("will rebuild {} ({time})", some_of(rebuilds.iter().map(|rebuild| &rebuild.name), 20))
}
