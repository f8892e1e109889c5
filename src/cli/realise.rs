//! `drv realise`

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use serde_json::json;

use super::flags::RealiseFlags;
use super::objects::{Realised, attempt, succeeded};
use super::{Context, Error, Result, check, dry_run, gc, output, push};
use crate::cache::Pusher;
use crate::derivation::{Action, Graph, Role, Step};
use crate::realise::{self, How, Outcome, Realiser};
use crate::store::{self, Object};
use crate::text::counted;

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

    /// Build again and compare; a merge stands for all the builds in it
    #[arg(long)]
    check: bool,

    /// Give the second build another job count, and another order in directories
    #[arg(long, requires = "check")]
    vary: bool,

    /// Upload each result to this cache as it is built
    #[arg(long, value_name = "URL")]
    push: Option<String>,

    /// The secret key that signs what is pushed
    #[arg(long, value_name = "FILE", requires = "push")]
    key: Option<PathBuf>,

    #[command(flatten)]
    flags: RealiseFlags,
}

pub fn run(args: Args, cx: &Context) -> Result<()> {
    if args.dry_run {
        return dry_run::run(&args.names, &args.flags, cx);
    }
    let connect =
        |url: &String| Ok::<_, Error>(Pusher::new(url, push::secret_key(args.key.as_deref(), cx)?, &cx.watch)?);
    let pusher = args.push.as_ref().map(connect).transpose()?;
    let mut realiser = Realiser { pusher: pusher.as_ref(), ..args.flags.realiser(cx)? };
    let realised = args.flags.objects_through(cx, &realiser, &args.names)?;
    let Realised { graph, steps, objects, pulled, outcome } = &realised;

    if cx.json {
        let name = |nth: usize| steps[nth].map_or(&args.names[nth], |step| &graph[step].name);
        let paths: BTreeMap<_, _> =
            objects.iter().enumerate().map(|(nth, it)| (name(nth), it.path.to_string_lossy())).collect();
        let substituted: Vec<_> = names(graph, outcome, How::Substituted).into_iter().chain(pulled).collect();
        output::json(
            &json!({ "paths": paths, "built": names(graph, outcome, How::Built), "substituted": substituted }),
        )?;
    } else {
        objects.iter().try_for_each(|object| out!("{}", object.path.display()))?;
    }

    if !args.no_link {
        link(&args, cx, &realised)?;
    }
    if let (Some(pusher), Some(url)) = (&pusher, &args.push) {
        let (hashes, records) = (objects.iter().map(|object| object.hash).collect::<Vec<_>>(), outcome.records());
        let pushed = cx.progress("pushing", |watch| pusher.push(realiser.store, &hashes, &records, watch))?;
        push::report(url, pushed);
    }
    if args.check {
        (realiser.pusher, realiser.options.vary) = (None, args.vary);
        build_again(cx, realiser, graph, &steps.iter().flatten().copied().collect::<Vec<_>>())?;
    }
    gc::keep_within_limit(cx)
}

fn names<'a>(graph: &'a Graph, outcome: &Outcome, how: How) -> Vec<&'a String> {
    graph
        .steps()
        .filter(|&step| outcome[step].how == how && !graph[step].internal)
        .map(|step| &graph[step].name)
        .collect()
}

fn link(args: &Args, cx: &Context, Realised { graph, steps, objects, outcome, .. }: &Realised) -> Result<()> {
    let store = cx.store()?;
    for (nth, (object, step)) in objects.iter().zip(steps).enumerate() {
        let mut link = args.out_link.components().as_path().as_os_str().to_owned();
        if nth > 0 {
            link.push(format!("-{}", nth + 1));
        }
        let merged: Object = match &object.references[..] {
            [] => object.clone(),
            _ => cx.progress("merging the closure", |watch| realise::prefix(store, &[object.hash], watch))?,
        };
        let downloads = match step {
            Some(step) => outcome.downloads(graph, *step),
            None => store.downloads_of(&object.hash)?,
        };
        store.add_link(link.as_ref(), &merged, &[object.hash], &downloads)?;
    }
    Ok(())
}

fn build_again(cx: &Context, mut realiser: Realiser, graph: &Graph, targets: &[Step]) -> Result<()> {
    let is_build = |step: &Step| matches!(graph[*step].action, Action::Build(_));
    let (mut builds, others): (Vec<_>, Vec<_>) = targets.iter().partition(|step| is_build(step));
    builds.extend(
        graph
            .reach(&others, |role| matches!(role, Role::From | Role::Runtime | Role::Base))
            .into_iter()
            .filter(is_build),
    );
    builds.sort_unstable();
    builds.dedup();
    if builds.is_empty() {
        return Err(Error::usage("there is no build to check").hint("name a `[build]`, or a merge of some"));
    }
    // A merge holds its builds' files and not their objects, which may have to be had again first. So may the inputs,
    // and if one came out otherwise during the second run, that run's build would have nothing to be compared with.
    let mut needed: Vec<Step> = builds.clone();
    for &step in &builds {
        needed.extend(graph[step].inputs.iter().map(|input| input.step));
    }
    let first = succeeded(attempt(cx, &realiser, graph, &needed)?)?;
    (realiser.options.again, realiser.cluster) = (HashSet::from_iter(builds.iter().copied()), None);
    let second = succeeded(attempt(cx, &realiser, graph, &builds)?)?;
    let mut differing = 0;
    for &step in &builds {
        let (store, first) = (realiser.store, first.object(realiser.store, step)?);
        if let Some(again) = second[step].again.filter(|again| *again != first.hash) {
            let again = store.object(&again)?.ok_or_else(|| store::Error::Absent(again.short()))?;
            check::report(cx, &graph[step].name, &first, &again)?;
            differing += 1;
        }
    }
    if differing > 0 {
        return Err(Error::exit(1));
    }
    note!("{} gave the same bytes again", counted(builds.len(), "build"));
    Ok(())
}
