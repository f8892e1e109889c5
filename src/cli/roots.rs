//! `drv roots`

use serde_json::json;

use super::{Context, Result, output};
use crate::limit::{show_duration, show_size};
use crate::store::{Root, RootKind};
use crate::text::timestamp;

/// List what keeps objects from collection
///
/// Each root is shown with its age and the bytes that no other root holds. `unseen` is a result link that was made in a
/// container or on a disk that is not mounted; it holds until `drv unkeep` is given its path.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  drv roots")]
pub struct Args {}

pub fn run(Args {}: Args, cx: &Context) -> Result<()> {
    let store = cx.store()?;
    let mut roots = store.roots()?;
    roots.retain(|root| root.kind != RootKind::Stale);
    let alone = cx.progress("measuring", |watch| store.held_alone(&roots, watch))?;
    let paths = |root: &Root| -> Result<Vec<_>> {
        let held = root.objects.iter().map(|hash| store.path_of(hash)).collect::<Result<Vec<_>, _>>()?;
        Ok(held.into_iter().flatten().collect())
    };
    let mut rows = Vec::new();
    for (root, bytes) in roots.iter().zip(alone) {
        if cx.json {
            let paths: Vec<_> = paths(root)?.iter().map(|path| path.display().to_string()).collect();
            rows.push(
                json!({ "kind": root.kind, "name": root.name, "since": timestamp(root.since), "bytes": bytes, "paths": paths }),
            );
            continue;
        }
        let held = match (root.kind, &paths(root)?[..]) {
            (RootKind::Running, _) => format!("process {}", root.name),
            (_, [path, ..]) => format!("{} -> {}", root.name, path.file_name().unwrap_or_default().display()),
            (_, []) => format!("{} (its object is lost)", root.name),
        };
        let age = root.since.elapsed().unwrap_or_default();
        let kind = format!("{:?}", root.kind).to_lowercase();
        out!("{kind:<7}  {:>7}  {:>10}  {}", show_duration(age), show_size(bytes), output::printable(&held))?;
    }
    if cx.json {
        output::json(&rows)?;
    } else if roots.is_empty() {
        note!("there are no roots; `drv gc` would delete every object");
    }
    Ok(())
}
