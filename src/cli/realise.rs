//! `drv realise`

use std::path::PathBuf;

use serde_json::json;

use super::flags::RealiseFlags;
use super::{Context, Result, check, dry_run, gc, output, push};
use crate::cache::Pusher;
use crate::realise::{Session, Summary};

/// Make derivations present, and print their store paths
///
/// What the store lacks is taken from a cache, or else fetched and built. `result` then leads to the closure as one
/// prefix, and keeps it from collection.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  drv realise rocm example-kernel --set gpu_targets=gfx942,gfx1151")]
pub struct Args {
    /// A derivation, or a HASH-NAME to take from a cache
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,

    /// The link to the result; further names get LINK-2, LINK-3…
    #[arg(short = 'o', long, value_name = "LINK", default_value = "result")]
    out_link: PathBuf,

    /// Make no link
    #[arg(long, conflicts_with = "out_link")]
    no_link: bool,

    /// Say what would be downloaded and built, and do none of it
    #[arg(short = 'n', long, conflicts_with_all = ["check", "push"])]
    dry_run: bool,

    /// With --dry-run, also list intermediate steps, such as a source's archive and a toolchain's packages
    #[arg(long, requires = "dry_run")]
    all: bool,

    /// Build again and compare; a merge stands for all the builds in it. With --push, sign what came out the same
    #[arg(long, conflicts_with = "no_build")]
    check: bool,

    /// Give the second build another job count, and another order in directories
    #[arg(long, requires = "check")]
    vary: bool,

    /// Upload each result to this cache as it is built
    #[arg(long, value_name = "URL")]
    push: Option<String>,

    /// Also push the cached commands that the builds used
    #[arg(long, requires = "push")]
    commands: bool,

    /// The secret key that signs what is pushed
    #[arg(long, value_name = "FILE", requires = "push")]
    key: Option<PathBuf>,

    #[command(flatten)]
    flags: RealiseFlags,
}

pub fn run(args: Args, cx: &Context) -> Result<()> {
    let mut session = args.flags.session(cx)?;
    if args.dry_run {
        return dry_run::print(&session.planned_steps(&args.names)?, args.all, cx);
    }
    if let Some(url) = &args.push {
        session.pusher = Some(Pusher::new(url, push::secret_key(args.key.as_deref(), cx)?, &cx.watch)?);
    }
    // A push or a new link hands the closure on, so either is worth the time of a full check for edits.
    let is_linked = |nth| args.link(nth).is_symlink();
    session.skips_large_idle_checks = args.push.is_none() && (args.no_link || (0..args.names.len()).all(is_linked));
    if args.push.is_none() && !args.check {
        print_and_link(&session.realise_or_recall(&args.names, !args.no_link)?, &session, &args, cx)?;
        return gc::keep_within_limit(cx);
    }
    let realised = session.realise(&args.names)?;
    print_and_link(&Summary::of(&realised, session.store, !args.no_link)?, &session, &args, cx)?;
    if let Some((pusher, url)) = session.pusher.as_ref().zip(args.push.as_ref()) {
        let mut pushed = session.push(pusher, &realised.hashes(), &realised.outcome.records())?;
        if args.commands {
            pushed += session.push_commands(pusher, &realised.outcome)?;
        }
        push::report(url, pushed);
    }
    if args.check {
        let checked = session.check(&realised.graph, &realised.steps(), args.vary)?;
        let verdict = check::report(&session, &checked);
        if let Some((pusher, url)) = session.pusher.as_ref().zip(args.push.as_ref()) {
            push::report(url, session.push(pusher, &[], &checked.records)?);
        }
        verdict?;
    }
    gc::keep_within_limit(cx)
}

impl Args {
    fn link(&self, nth: usize) -> PathBuf {
        let mut link = self.out_link.components().as_path().as_os_str().to_owned();
        if nth > 0 {
            link.push(format!("-{}", nth + 1));
        }
        link.into()
    }
}

fn print_and_link(summary: &Summary, session: &Session, args: &Args, cx: &Context) -> Result<()> {
    if cx.json {
        output::json(&json!({
            "paths": summary.paths(),
            "commands": session.commands.counts(),
            "built": summary.built,
            "substituted": summary.substituted,
        }))?;
    } else {
        summary.products.iter().try_for_each(|product| out!("{}", product.object.path.display()))?;
    }
    if !args.no_link {
        for (nth, product) in summary.products.iter().enumerate() {
            session.link(product, &args.link(nth))?;
        }
    }
    Ok(())
}
