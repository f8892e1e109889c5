//! `drv push`

use std::path::{Path, PathBuf};

use super::flags::RealiseFlags;
use super::{Context, Error, Result, output};
use crate::cache::{Pushed, Pusher, SecretKey};
use crate::http::redact;
use crate::limit::show_size;
use crate::realise::Realised;
use crate::text::counted;

const KEY_VARIABLE: &str = "DRV_SECRET_KEY";

/// Realise derivations and upload their closures, and the passes of their tests, to a cache
#[derive(clap::Args)]
#[command(after_help = "Example:\n  drv push rocm-thunk --to https://cache.example.org --key ci.key")]
pub struct Args {
    /// Derivations, store paths or result links
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,
    /// The cache: `file://`, `http(s)://` or `s3://`
    #[arg(long, value_name = "URL")]
    to: String,
    /// The secret key that signs what was built here [default: the text of `DRV_SECRET_KEY`, then the settings' `key`]
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// Also push the pinned downloads that they are made from, which then outlive their upstream
    #[arg(long)]
    downloads: bool,
    /// Also push all that building them takes: toolchains, sources, downloads and dependencies
    #[arg(long)]
    build_inputs: bool,
    /// Also push the cached commands that their builds used, so that a colleague's first edit is fast
    #[arg(long)]
    commands: bool,
    #[command(flatten)]
    flags: RealiseFlags,
}

pub fn run(args: Args, cx: &Context) -> Result<()> {
    let pusher = Pusher::new(&args.to, secret_key(args.key.as_deref(), cx)?, &cx.watch)?;
    let session = args.flags.session(cx)?;
    let realised = session.realise(&args.names)?;
    let mut objects = realised.hashes();
    let targets = realised.steps();
    let Realised { graph, mut outcome, .. } = realised;
    if (args.downloads || args.build_inputs) && !targets.is_empty() {
        let mut steps = graph.reach(&targets, |_| true);
        steps.retain(|step| args.build_inputs || graph[*step].action.is_download() || targets.contains(step));
        outcome = session.run(&graph, &steps)?;
        objects.extend(steps.iter().filter_map(|&step| outcome.hash(step)));
    }
    let mut records = outcome.records();
    if !targets.is_empty() {
        let passes = session.recorded_passes(&Vec::from_iter(targets.iter().map(|&step| graph[step].name.clone())))?;
        objects.extend(passes.objects);
        records.extend(passes.records);
    }
    let mut pushed = session.push(&pusher, &objects, &records)?;
    if args.commands {
        pushed += session.push_commands(&pusher, &outcome)?;
    }
    report(&args.to, pushed);
    if cx.json { output::json(&pushed) } else { Ok(()) }
}

pub fn report(url: &str, Pushed { objects, records, bytes }: Pushed) {
    let url = redact(url);
    match objects + records {
        0 => note!("`{url}` had it all"),
        _ => note!(
            "pushed {} and {} ({}) to `{url}`",
            counted(objects, "object"),
            counted(records, "record"),
            show_size(bytes)
        ),
    }
}

pub fn secret_key(flag: Option<&Path>, cx: &Context) -> Result<SecretKey> {
    // CI systems set a secret that a job may not see to the empty string.
    let text = std::env::var(KEY_VARIABLE).ok().filter(|text| !text.trim().is_empty());
    match (flag, text, cx.settings.key.as_deref()) {
        (Some(file), ..) | (None, None, Some(file)) => Ok(SecretKey::read(file)?),
        (None, Some(text), _) => Ok(text.parse()?),
        (None, None, None) => Err(Error::usage("no secret key was given").hint(format!(
            "make one with `drv key generate NAME --out FILE`; pass it with `--key FILE`, or its text in `{KEY_VARIABLE}`"
        ))),
    }
}
