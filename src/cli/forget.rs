//! `drv forget`

use serde_json::json;

use super::flags::RecipeFlags;
use super::output;
use super::{Context, Result};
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
    let session = recipes.offline_session(&[], cx)?;
    // All the records are found before any is dropped, because a key follows from its inputs' records.
    let found = names.iter().map(|name| session.records_of(name)).collect::<Result<Vec<_>, _>>()?;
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
