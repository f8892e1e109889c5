//! `drv test`

use std::path::PathBuf;

use serde_json::json;

use super::flags::RealiseFlags;
use super::{Context, Error, Result, gc, output, push};
use crate::cache::Pusher;
use crate::limit::show_duration;
use crate::realise::{TestResult, Verdict};
use crate::{report, store};

/// Run the tests of derivations, and of all that they need
///
/// A pass is recorded, so a test runs again only when what it tests has changed. A `gpu` test runs every time.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  drv test hip\n  drv test --require-gpu --junit tests.xml")]
pub struct Args {
    /// A test, or a derivation for the tests of it and of its inputs [default: all]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Fail the `gpu` tests on a machine with no GPU, rather than skip them
    #[arg(long)]
    require_gpu: bool,
    /// Also write the results to this file, as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Upload each build and each pass to this cache
    #[arg(long, value_name = "URL")]
    push: Option<String>,
    /// The secret key that signs what is pushed
    #[arg(long, value_name = "FILE", requires = "push")]
    key: Option<PathBuf>,
    #[command(flatten)]
    flags: RealiseFlags,
}

pub fn run(args: Args, cx: &Context) -> Result<()> {
    if let Some(file) = &args.junit {
        store::refuse_inside_store(file)?;
    }
    let mut session = args.flags.session(cx)?;
    if let Some(url) = &args.push {
        session.pusher = Some(Pusher::new(url, push::secret_key(args.key.as_deref(), cx)?, &cx.watch)?);
    }
    let (results, passes) = session.test(&args.names, args.require_gpu)?;
    if results.is_empty() {
        cx.watch.warn("there is no test to run; a `[test.NAME]` table with `of` declares one");
    }
    print(&results, cx)?;
    if let Some(file) = &args.junit {
        fs_err::write(file, report::junit(&results))?;
    }
    if let Some((pusher, url)) = session.pusher.as_ref().zip(args.push.as_ref()) {
        push::report(url, session.push(pusher, &passes.objects, &passes.records)?);
    }
    gc::keep_within_limit(cx)?;
    if results.iter().any(|result| matches!(result.verdict, Verdict::Failed { .. })) {
        return Err(Error::exit(1));
    }
    Ok(())
}

fn print(results: &[TestResult], cx: &Context) -> Result<()> {
    let names = |wanted: fn(&Verdict) -> bool| -> Vec<_> {
        results.iter().filter(|result| wanted(&result.verdict)).map(|result| &result.name).collect()
    };
    let passed = names(|verdict| matches!(verdict, Verdict::Passed | Verdict::Cached));
    let cached = names(|verdict| matches!(verdict, Verdict::Cached));
    let failed = names(|verdict| matches!(verdict, Verdict::Failed { .. }));
    let skipped = names(|verdict| matches!(verdict, Verdict::Skipped { .. }));
    if cx.json {
        return output::json(&json!({ "passed": passed, "failed": failed, "skipped": skipped, "cached": cached }));
    }
    for TestResult { name, verdict, took, .. } in results {
        let (word, detail) = match verdict {
            Verdict::Passed => ("passed", show_duration(*took)),
            Verdict::Cached => ("passed", "cached".into()),
            Verdict::Skipped { reason } => ("skipped", reason.clone()),
            Verdict::Failed { reason, .. } => ("FAILED", reason.lines().next().unwrap_or_default().into()),
        };
        out!("{word:8} {name} ({})", output::printable(&detail))?;
    }
    out!("{} passed ({} cached), {} failed, {} skipped", passed.len(), cached.len(), failed.len(), skipped.len())
}
