//! `drv cache compare`

use serde_json::{Value, json};

use crate::cache::PublicKey;
use crate::cli::flags::RealiseFlags;
use crate::cli::{Context, Error, Result, output};
use crate::explain::render::files::Files;
use crate::http::redact;
use crate::realise::{Compared, Options, Session, Signed};
use crate::store::{Contents, Object};
use crate::text::counted;

const MAX_FILES: usize = 50;

#[derive(clap::Args)]
pub struct Args {
    /// Caches, each a URL or a path that starts with `/` or `.`, and then derivations [default caches: the settings']
    #[arg(required = true, value_name = "URL_OR_NAME")]
    words: Vec<String>,
    #[command(flatten)]
    flags: RealiseFlags,
}

pub fn run(args: Args, cx: &Context) -> Result<()> {
    let is_cache = |word: &String| word.contains("://") || word.starts_with(['/', '.']);
    let (mut caches, names): (Vec<_>, Vec<_>) = args.words.into_iter().partition(is_cache);
    let options = args.flags.options(cx)?;
    if caches.is_empty() {
        caches.clone_from(&options.caches);
    }
    if caches.is_empty() || names.is_empty() {
        return Err(Error::usage("this needs a cache and a derivation").hint("write `drv cache compare ./cache NAME`"));
    }
    let is_remote = |url: &&String| url.contains("://") && !url.starts_with("file://");
    if let Some(url) = caches.iter().find(is_remote).filter(|_| options.fetch.offline) {
        return Err(Error::usage(format!("`{}` cannot be read offline", redact(url))));
    }
    let session = cx.session(Options { caches, ..options })?;
    let compared = session.compare(&names)?;
    let disagreements = compared.iter().filter(|step| step.has_disagreement()).count();
    if cx.json {
        let builds = compared.iter().map(|step| as_json(&session, step)).collect::<Result<Vec<_>>>()?;
        output::json(&json!({ "builds": builds, "disagreements": disagreements }))?;
    } else {
        compared.iter().try_for_each(|step| print(&session, step))?;
        let has_two_builders = |step: &&Compared| step.groups.iter().flatten().any(|signed| signed.builders.len() > 1);
        let agreed = compared.iter().filter(|step| !step.has_disagreement()).filter(has_two_builders).count();
        let rest = compared.len() - agreed - disagreements;
        out!("{agreed} agreed by two builders or more, {disagreements} in dispute, {rest} with fewer builders")?;
    }
    if disagreements > 0 { Err(Error::exit(1)) } else { Ok(()) }
}

fn print(session: &Session, Compared { name, groups }: &Compared) -> Result<()> {
    if groups.is_empty() {
        return out!("{name}: nobody has signed it");
    }
    for group in groups {
        let inputs =
            if groups.len() > 1 { format!(" (one of {} sets of inputs)", groups.len()) } else { String::new() };
        out!("{name}{inputs}{}", if group.len() > 1 { ": its signers disagree" } else { "" })?;
        for Signed { hash, builders, others, .. } in group {
            let names = |keys: &[PublicKey]| Vec::from_iter(keys.iter().map(PublicKey::name)).join(", ");
            let roles =
                [("built by", builders), ("passed on by", others)].into_iter().filter(|(_, keys)| !keys.is_empty());
            let roles: Vec<_> = roles.map(|(role, keys)| format!("{role} {}", names(keys))).collect();
            out!("  {}  {}", hash.short(), roles.join("; "))?;
        }
        for other in &group[1..] {
            let text = |files: &Files| {
                format!("  they differ in {}:\n{}", counted(files.len(), "file"), files.text(MAX_FILES))
            };
            let text = with_files(session, [&group[0], other], text)?;
            out!(
                "{}",
                text.as_deref().unwrap_or("  the caches lack one of the two, so no file was compared").trim_end()
            )?;
        }
    }
    Ok(())
}

fn as_json(session: &Session, compared: &Compared) -> Result<Value> {
    let mut results = Vec::new();
    for (inputs, group) in compared.groups.iter().enumerate() {
        for (position, signed) in group.iter().enumerate() {
            let keys = |keys: &[PublicKey]| Vec::from_iter(keys.iter().map(PublicKey::to_string));
            let difference = match position {
                0 => None,
                _ => with_files(session, [&group[0], signed], |files| json!(files.json(usize::MAX)))?,
            };
            results.push(json!({
                "inputs": inputs,
                "object": signed.hash.short(),
                "built_by": keys(&signed.builders),
                "passed_on_by": keys(&signed.others),
                "difference": difference,
            }));
        }
    }
    Ok(json!({ "name": compared.name, "agree": !compared.has_disagreement(), "results": results }))
}

/// Shows the files in which two results differ. Returns `None` if either is absent.
fn with_files<T>(session: &Session, results: [&Signed; 2], show: impl FnOnce(&Files) -> T) -> Result<Option<T>> {
    let [Some(first), Some(second)] = results.map(|signed| signed.object.as_ref()) else { return Ok(None) };
    let listing = |object: &Object| session.store.listing(&object.hash);
    let old = listing(first)?;
    let new = listing(second)?;
    let sides = [(&old, &Contents::of(first, &old) as _), (&new, &Contents::of(second, &new) as _)];
    Ok(Some(show(&Files::new(sides, MAX_FILES, session.watch)?)))
}
