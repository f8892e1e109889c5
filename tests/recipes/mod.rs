//! Recipes, manifests and locks, and the commands that read and write them.

mod choices;
mod commands;
mod errors;
mod identity;
mod locks;
mod manifests;
mod manual;
mod scripts;

use std::collections::BTreeMap;

use serde_json::Value;

use crate::support::*;

/// Well-formed, and the hash of nothing that a test has.
const HASH: &str = "ca3d163bab055381827226140568f3bef7eaac187cebd76878e0b63e9e442356";
const COMMIT: &str = "5c9bfa94a37c59923dee3c55942566db7904b659";

/// One key of each derivation that `drv list ARGUMENTS` shows, by name.
#[track_caller]
pub fn listed(s: &Space, arguments: &str, key: &str) -> BTreeMap<String, Value> {
    let rows = s.drv(format!("list --json {arguments}")).ok().json();
    rows.as_array().unwrap().iter().map(|row| (row["name"].as_str().unwrap().into(), row[key].clone())).collect()
}

#[track_caller]
fn ids(s: &Space, arguments: &str) -> BTreeMap<String, Value> {
    listed(s, arguments, "id")
}

/// The names that are new in `after`, or have another id there.
fn changed(before: &BTreeMap<String, Value>, after: &BTreeMap<String, Value>) -> Vec<String> {
    after.iter().filter(|(name, id)| before.get(*name) != Some(id)).map(|(name, _)| name.clone()).collect()
}
