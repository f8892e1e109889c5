//! `drv key withdraw`

use std::collections::BTreeSet;
use std::num::NonZeroUsize;

use serde_json::json;

use super::cache::config;
use super::{Context, Error, Result, output};
use crate::cache::{PublicKey, Trust, Withdrawal};
use crate::store::Record;
use crate::text::counted;

#[derive(clap::Args)]
pub struct Args {
    /// A public key, or the name of a trusted one
    key: String,
    /// List what would be forgotten, and change nothing
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Another key that you trust, beside those of the settings
    #[arg(long, value_name = "KEY")]
    trust: Vec<String>,
    /// Keep a record only if so many of the other trusted keys signed it
    #[arg(long, value_name = "N")]
    require_signatures: Option<NonZeroUsize>,
}

pub fn run(args: Args, cx: &Context) -> Result<()> {
    let trust = cx.settings.trust_with(&args.trust, args.require_signatures)?;
    let key = find_key(args.key.trim(), &trust)?;
    let withdrawal = Withdrawal::of(cx.store()?, &key, &trust)?;
    if !args.dry_run {
        withdrawal.forget(cx.store()?)?;
        config::distrust(&key, cx)?;
    }
    let Withdrawal { signed, built_on, unknown, roots } = &withdrawal;
    let lists = [("signed", signed), ("built on it", built_on), ("unknown", unknown)]
        .map(|(label, records)| (label, names(records)));
    if cx.json {
        let [signed, built_on, unknown] = lists.map(|(_, names)| names);
        let report = json!({"dry_run": args.dry_run, "signed": signed, "built_on": built_on, "unknown": unknown, "roots": roots});
        output::json(&report)?;
    } else {
        for (label, names) in lists {
            names.iter().try_for_each(|name| out!("{label:12} {name}"))?;
        }
        roots.iter().try_for_each(|root| out!("{:12} {root}", "root"))?;
    }
    let verb = if args.dry_run { "would forget" } else { "forgot" };
    note!(
        "{verb} {} on the word of `{}`, and {} built on them",
        counted(signed.len(), "record"),
        key.name(),
        built_on.len()
    );
    if !unknown.is_empty() {
        cx.watch.warn(
            "an earlier drv built the unknown results, and did not note their inputs; no run uses one that was built on \
             a forgotten record, but a root may hold it",
        );
    }
    if !roots.is_empty() {
        cx.watch.warn("the roots still lead to those files; realise them again or remove them, and then run `drv gc`");
    }
    let variable = std::env::var("DRV_TRUST").ok().and_then(|keys| shlex::split(&keys)).unwrap_or_default();
    if variable.iter().any(|text| text.parse().is_ok_and(|other: PublicKey| other == key)) {
        cx.watch.warn("`DRV_TRUST` still has the key, so the next run would believe it again");
    }
    Ok(())
}

fn find_key(text: &str, trust: &Trust) -> Result<PublicKey> {
    if text.contains(':') {
        return Ok(text.parse()?);
    }
    match &Vec::from_iter(trust.keys().iter().filter(|key| key.name() == text))[..] {
        [only] => Ok((*only).clone()),
        keys => Err(Error::new(format!(
            "{} called `{text}`",
            if keys.is_empty() { "no trusted key is" } else { "several keys are" }
        ))
        .hint("give the whole public key; `drv cache list` shows the trusted ones")),
    }
}

fn names(records: &[Record]) -> BTreeSet<&str> {
    records.iter().map(|record| record.name.as_str()).collect()
}
