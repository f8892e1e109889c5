//! `drv diff`: the files in which two closures differ, or the changes between two sets of recipes.

use std::path::{Path, PathBuf};

use super::flags::{RealiseFlags, RecipeFlags};
use super::{Context, Error, Result, output};
use crate::builder::prefix;
use crate::explain::RecipeDiff;
use crate::explain::render::files::Files;
use crate::realise::run::Past;
use crate::realise::{Session, StorePath, Target, is_path, recipes_at};
use crate::tree::Hash;

const DEFAULT_LIMIT: usize = 50;

/// Compare two closures file by file, or two sets of recipes pin by pin
#[derive(clap::Args)]
#[command(after_help = "Example:\n  drv diff result-old result --format markdown\n  drv diff rocm-thunk\n  \
                        drv diff old/release-inputs.json release-inputs.json")]
pub struct Args {
    /// A store path, a result link or a derivation; or else a recipe, a directory of them or a manifest
    #[arg(value_name = "A")]
    old: String,
    /// The same sort of thing. Without it, A is a derivation, and its last two results are compared
    #[arg(value_name = "B")]
    new: Option<String>,
    /// How to write it; `markdown` fits in a comment on a pull request
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    /// List so many changes at most [default: 50 in Markdown, else all, with a look inside the first 50]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Read no file: tell the changes from listings alone
    #[arg(long)]
    brief: bool,
    /// Exit with 1 if they differ
    #[arg(long)]
    exit_code: bool,
    #[command(flatten)]
    flags: RealiseFlags,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Markdown,
    Json,
}

impl Args {
    fn listed(&self) -> usize {
        self.limit.unwrap_or(if self.format == Format::Markdown { DEFAULT_LIMIT } else { usize::MAX })
    }
}

pub fn run(mut args: Args, cx: &Context) -> Result<()> {
    if cx.json {
        args.format = Format::Json;
    }
    let differ = match (recipes_at(&args.old), args.new.as_deref().and_then(recipes_at)) {
        (Some(old), Some(new)) => compare_recipes(old, new, &args, cx)?,
        _ => {
            let session = args.flags.session(cx)?;
            let objects = match &args.new {
                Some(new) => [object(&session, &args.old)?, object(&session, new)?],
                None => last_two(&session, &args.old)?,
            };
            compare_closures(objects, &args, cx)?
        }
    };
    if differ && args.exit_code { Err(Error::exit(1)) } else { Ok(()) }
}

/// Refuses a path that leads to no object.
fn check_path(text: &str) -> Result<()> {
    let problem = match text {
        _ if !is_path(text) || StorePath::parse(text).is_some() => return Ok(()),
        _ if recipes_at(text).is_some() => "holds recipes, which can be compared only with other recipes",
        _ if Path::new(text).exists() => "is neither a store path nor a set of recipes",
        _ => "does not exist",
    };
    Err(unusable(text, problem))
}

fn unusable(text: &str, problem: &str) -> Error {
    Error::new(format!("`{text}` {problem}"))
        .hint("give two store paths, result links or derivations, or else two recipes or manifests")
}

/// A comparison must not start hours of work, so a name has to be realised already.
fn object(session: &Session, name: &str) -> Result<Hash> {
    check_path(name)?;
    let resolved = session.resolve(&[name.into()])?;
    let step = match &resolved.targets[0] {
        Target::Step(step) => *step,
        Target::Object(path) => {
            let object = path.find(session.store, session.watch)?;
            return Ok(object.ok_or_else(|| unusable(name, "is not in this store"))?.hash);
        }
    };
    match session.dry_run(&resolved.graph, &[step])?.hash(step) {
        Some(hash) if session.store.closure(&[hash])?.is_some() => Ok(hash),
        _ => Err(Error::new(format!("`{name}` is not realised as it now stands"))
            .hint(format!("`drv realise {name}` makes it, and `drv why {name}` says what has changed"))),
    }
}

fn last_two(session: &Session, name: &str) -> Result<[Hash; 2]> {
    if is_path(name) || session.store_path(name)?.is_some() {
        return Err(Error::usage(format!("`{name}` needs something to be compared with")));
    }
    let (graph, steps) = session.graph(&[name.into()])?;
    let results = Past::of(session.store, &graph.project, &graph[steps[0]].name)?
        .map(|past| past.filter(|past| past.run.outline.project == graph.project)?.result().object);
    let [Some(new), Some(old)] = results else {
        return Err(Error::new(format!("`{name}` has not been realised in two forms here"))
            .hint("name two things to compare, as in `drv diff A B`"));
    };
    if session.store.closure(&[old, new])?.is_none() {
        return Err(Error::new(format!("the last two results of `{name}` are no longer both in the store"))
            .hint("a result link (`drv realise -o LINK`) keeps one from `drv gc`"));
    }
    Ok([old, new])
}

/// Prints the differences, and returns whether there are any.
fn compare_closures([old, new]: [Hash; 2], args: &Args, cx: &Context) -> Result<bool> {
    let store = cx.store()?;
    let (old, new) = rayon::join(|| prefix::listing(store, &[old]), || prefix::listing(store, &[new]));
    let (old, old_contents) = old?;
    let (new, new_contents) = new?;
    let inspected = if args.brief { 0 } else { args.limit.unwrap_or(DEFAULT_LIMIT) };
    let files = Files::new([(&old, &old_contents), (&new, &new_contents)], inspected, &cx.watch)?;
    match args.format {
        Format::Text => out!("{}{}", files.text(args.listed()), files.summary())?,
        Format::Markdown => out!("{}", files.markdown(args.listed()))?,
        Format::Json => output::json(&files.json(args.listed()))?,
    }
    Ok(files.len() > 0)
}

/// Prints the differences, and returns whether there are any.
fn compare_recipes(old: PathBuf, new: PathBuf, args: &Args, cx: &Context) -> Result<bool> {
    let graph = |file| RecipeFlags { file: Some(file), ..args.flags.recipes.clone() }.graph(cx, &[]);
    let diff = RecipeDiff::between(cx.store()?, &graph(old)?.0, &graph(new)?.0)?;
    if let Some(name) = &diff.unlocked {
        cx.watch.warn(format!("`{name}` is not locked, so its packages are not compared; `drv lock` resolves it"));
    }
    match args.format {
        Format::Text => out!("{}", diff.text(args.listed()))?,
        Format::Markdown => out!("{}", diff.markdown(args.listed()))?,
        Format::Json => output::json(&diff.json())?,
    }
    Ok(!diff.is_empty())
}
