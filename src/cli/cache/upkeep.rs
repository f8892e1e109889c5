//! `drv cache info`, `verify` and `gc`

use std::time::{Duration, UNIX_EPOCH};

use crate::cache::upkeep::{self, Policy};
use crate::cli::markup::counted;
use crate::cli::{Context, Error, Result, output};
use crate::limit::{show_duration, show_size};

pub fn info(url: &str, cx: &Context) -> Result<()> {
    let info = cx.progress("listing", |watch| upkeep::info(url, watch))?;
    if cx.json {
        return output::json(&info);
    }
    let ago = |time| show_duration(UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(Duration::from_secs(time)));
    out!("objects   {} ({} unpacked)", info.objects, show_size(info.unpacked_size))?;
    out!("records   {}", info.records)?;
    out!(
        "size      {} ({}, {} unused)",
        show_size(info.size),
        counted(info.packs, "pack"),
        show_size(info.unused_size)
    )?;
    if let Some((oldest, latest)) = info.oldest_push.zip(info.latest_push) {
        out!("pushed    from {} to {} ago", ago(oldest), ago(latest))?;
    }
    info.signers.iter().try_for_each(|signer| out!("signer    {signer}"))
}

pub fn verify(url: &str, repair: bool, cx: &Context) -> Result<()> {
    let verified = cx.progress("verifying", |watch| upkeep::verify(url, repair, watch))?;
    if cx.json {
        output::json(&verified)?;
    } else {
        verified.damaged.iter().try_for_each(|(file, why)| out!("`{file}` {why}"))?;
        verified.lost.iter().try_for_each(|object| out!("`{object}` cannot be pulled"))?;
    }
    let (damaged, lost) = (counted(verified.damaged.len(), "damaged file"), counted(verified.lost.len(), "object"));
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
        output::json(&collected)?;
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
