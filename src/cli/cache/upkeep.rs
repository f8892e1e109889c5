//! `drv cache info`, `verify` and `gc`

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::json;

use crate::cache::upkeep::{self, Policy};
use crate::cli::{Context, Error, Result, output};
use crate::limit::{show_duration, show_size};
use crate::text::{counted, timestamp};

pub fn info(url: &str, cx: &Context) -> Result<()> {
    let info = cx.progress("listing", |watch| upkeep::info(url, watch))?;
    let [oldest, latest] =
        [info.oldest_push, info.latest_push].map(|at| UNIX_EPOCH.checked_add(Duration::from_secs(at?)));
    if cx.json {
        let mut report = json!(info);
        report["oldest_push"] = oldest.and_then(timestamp).into();
        report["latest_push"] = latest.and_then(timestamp).into();
        return output::json(&report);
    }
    let ago = |time: SystemTime| show_duration(time.elapsed().unwrap_or_default());
    out!("objects   {} ({} unpacked)", info.objects, show_size(info.unpacked_size))?;
    out!("records   {}", info.records)?;
    out!(
        "size      {} ({}, {} unused)",
        show_size(info.size),
        counted(info.packs, "pack"),
        show_size(info.unused_size)
    )?;
    if let Some((oldest, latest)) = oldest.zip(latest) {
        out!("pushed    from {} to {} ago", ago(oldest), ago(latest))?;
    }
    info.signers.iter().try_for_each(|signer| out!("signer    {signer}"))
}

pub fn verify(url: &str, repair: bool, cx: &Context) -> Result<()> {
    let verified = cx.progress("verifying", |watch| upkeep::verify(url, repair, watch))?;
    if cx.json {
        let damage: Vec<_> =
            verified.damaged.iter().map(|(path, why)| json!({ "path": path, "detail": why })).collect();
        output::json(
            &json!({ "objects": verified.objects, "records": verified.records, "damage": damage, "lost": verified.lost }),
        )?;
    } else {
        verified.damaged.iter().try_for_each(|(file, why)| out!("`{file}` {why}"))?;
        verified.lost.iter().try_for_each(|object| out!("`{object}` cannot be pulled"))?;
    }
    let damaged = counted(verified.damaged.len(), "damaged file");
    let lost = counted(verified.lost.len(), "object");
    match verified.damaged.len() {
        0 => note!(
            "checked {} and {}: all is sound",
            counted(verified.objects, "object"),
            counted(verified.records, "record")
        ),
        _ if repair => note!("found {damaged}, and removed {lost}; push again to bring back what was lost"),
        _ => {
            let error = Error::new(format!("the cache has {damaged}, and cannot give {lost}"));
            return Err(error.hint("`--repair` removes them, and the next push sends them again"));
        }
    }
    Ok(())
}

pub fn gc(url: &str, policy: Policy, dry_run: bool, cx: &Context) -> Result<()> {
    let collected = cx.progress("collecting", |watch| upkeep::collect(url, policy, dry_run, watch))?;
    if cx.json {
        let mut report = json!(collected);
        report["garbage"] = std::mem::replace(&mut report["objects"], collected.objects.len().into());
        report["dry_run"] = dry_run.into();
        output::json(&report)?;
    } else {
        collected.objects.iter().try_for_each(|object| out!("{object}"))?;
    }
    let [remove, rewrite] = if dry_run { ["would remove", "rewrite"] } else { ["removed", "rewrote"] };
    note!(
        "{remove} {} and {}, and {rewrite} {}: {} freed, {} left",
        counted(collected.objects.len(), "object"),
        counted(collected.records, "record"),
        counted(collected.rewritten_packs, "pack"),
        show_size(collected.freed),
        show_size(collected.size),
    );
    Ok(())
}
