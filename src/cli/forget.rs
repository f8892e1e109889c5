//! `drv forget`

use serde_json::json;

use super::flags::{RealiseFlags, RecipeFlags};
use super::output;
use super::{Context, Result};
use crate::store::Record;
use crate::text::counted;

/// Drop a derivation's records, so that it runs again
///
/// Its objects stay until they are collected. A cache that has a trusted record can still supply it.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  drv forget rocm-thunk")]
pub struct Args {
    /// A derivation; the recipes need not have it any more
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,

    #[command(flatten)]
    recipes: RecipeFlags,
}

pub fn run(Args { names, recipes }: Args, cx: &Context) -> Result<()> {
    let flags = RealiseFlags { recipes, offline: true, ..RealiseFlags::default() };
    // All are found before any is dropped, because a key follows from its inputs' records.
    let found = names.iter().map(|name| records(name, &flags, cx)).collect::<Result<Vec<_>>>()?;
    for (name, records) in &found {
        cx.store()?.forget(records)?;
        note!("forgot {} of `{name}`", counted(records.len(), "record"));
    }
    if cx.json {
        let counts: serde_json::Map<_, _> =
            found.into_iter().map(|(name, records)| (name, records.len().into())).collect();
        output::json(&json!({ "forgotten": counts }))?;
    }
    Ok(())
}

/// The full name, and the records made under it or, before a rename, under the key that it has now.
fn records(name: &str, flags: &RealiseFlags, cx: &Context) -> Result<(String, Vec<Record>)> {
    let store = cx.store()?;
    let named = store.records_named(name)?;
    let (graph, step) = match flags.graph(cx, &[name.into()]) {
        Ok((graph, steps)) if named.is_empty() || graph[steps[0]].name == name => (graph, steps[0]),
        Err(error) if named.is_empty() => return Err(error),
        _ => return Ok((name.into(), named)),
    };
    let (name, key) = (graph[step].name.clone(), flags.survey(cx, &graph, &[step])?[step].key);
    let mut records = store.records_named(&name)?;
    records.extend(key.map(|key| store.records(&key)).transpose()?.into_iter().flatten().filter(|it| it.name != name));
    Ok((name, records))
}
