//! `drv diff`: the files in which two closures differ, or the changes between two sets of recipes.

mod recipes;

use std::path::{Path, PathBuf};

use super::flags::RealiseFlags;
use super::objects::{is_path, store_path};
use super::{Context, Error, Result, output};
use crate::explain::render::files::Files;
use crate::realise::prefix_tree;
use crate::realise::run::Past;
use crate::recipe::DIRECTORY;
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
    let differ = match &args.new {
        None => closures(last_two(&args, cx)?, &args, cx)?,
        Some(new) => match [&args.old, new].map(|text| recipes_at(text)) {
            [Some(old), Some(new)] => recipes::compare([old, new], &args, cx)?,
            _ => closures([object(&args.old, &args, cx)?, object(new, &args, cx)?], &args, cx)?,
        },
    };
    if differ && args.exit_code { Err(Error::exit(1)) } else { Ok(()) }
}

/// The recipe, manifest or directory of recipes that `text` leads to. A stored tree is its files, whatever they are.
fn recipes_at(text: &str) -> Option<PathBuf> {
    let path = Some(Path::new(text)).filter(|_| store_path(text).is_none())?;
    let ends = |path: &Path, wanted: &str| path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case(wanted));
    let holds_recipes = path.read_dir().into_iter().flatten().flatten().any(|entry| ends(&entry.path(), "toml"));
    let is_one = path.is_file() && (ends(path, "toml") || ends(path, "json"));
    Some(path.join(DIRECTORY)).filter(|dir| dir.is_dir()).or((holds_recipes || is_one).then(|| path.into()))
}

/// Refuses a path that leads to no object.
fn check_path(text: &str) -> Result<()> {
    let problem = match text {
        _ if !is_path(text) || store_path(text).is_some() => return Ok(()),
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

/// A look must not start hours of work, so a name has to be realised already.
fn object(name: &str, args: &Args, cx: &Context) -> Result<Hash> {
    check_path(name)?;
    if args.flags.recipes.store_path(cx, name)?.is_some() {
        return Ok(cx.stored(name)?.ok_or_else(|| unusable(name, "is not in this store"))?.hash);
    }
    let store = cx.store()?;
    let (graph, steps) = args.flags.recipes.graph(cx, &[name.into()])?;
    match args.flags.survey(cx, &graph, &steps)?.hash(steps[0]) {
        Some(hash) if store.closure(&[hash])?.is_some() => Ok(hash),
        _ => Err(Error::new(format!("`{name}` is not realised as it now stands"))
            .hint(format!("`drv realise {name}` makes it, and `drv why {name}` says what has changed"))),
    }
}

fn last_two(args: &Args, cx: &Context) -> Result<[Hash; 2]> {
    let name = &args.old;
    if is_path(name) || args.flags.recipes.store_path(cx, name)?.is_some() {
        return Err(Error::usage(format!("`{name}` needs something to be compared with")));
    }
    let store = cx.store()?;
    let (graph, steps) = args.flags.recipes.graph(cx, &[name.into()])?;
    let results = Past::of(store, &graph.project, &graph[steps[0]].name)?
        .map(|past| past.filter(|past| past.run.outline.project == graph.project)?.result().object);
    let [Some(new), Some(old)] = results else {
        return Err(Error::new(format!("`{name}` has not been realised in two forms here"))
            .hint("name two things to compare, as in `drv diff A B`"));
    };
    if store.closure(&[old, new])?.is_none() {
        return Err(Error::new(format!("the last two results of `{name}` are no longer both in the store"))
            .hint("a result link (`drv realise -o LINK`) keeps one from `drv gc`"));
    }
    Ok([old, new])
}

fn closures([old, new]: [Hash; 2], args: &Args, cx: &Context) -> Result<bool> {
    let store = cx.store()?;
    let (old, new) = rayon::join(|| prefix_tree(store, &[old]), || prefix_tree(store, &[new]));
    let ((old, before), (new, after)) = (old?, new?);
    let inspected = if args.brief { 0 } else { args.limit.unwrap_or(DEFAULT_LIMIT) };
    let files = Files::new([(&old, &before), (&new, &after)], inspected, &cx.watch)?;
    match args.format {
        Format::Text => out!("{}{}", files.text(args.listed()), files.summary())?,
        Format::Markdown => out!("{}", files.markdown(args.listed()))?,
        Format::Json => output::json(&files.json(args.listed()))?,
    }
    Ok(files.len() > 0)
}
