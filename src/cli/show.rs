//! `drv show`: one derivation as drv understands it.

use std::collections::BTreeMap;

use serde::Serialize;

use super::flags::RecipeFlags;
use super::list::Summary;
use super::{Context, Result, output};
use crate::derivation::{Action, Derivation, Value};
use crate::http::redact;
use crate::tree::Hash;

/// Show a derivation, with its template, parameters and lock applied
#[derive(clap::Args)]
#[command(after_help = "Example:\n  drv show rocm-thunk\n  drv show example-kernel --set gpu_targets=gfx942 --json")]
pub struct Args {
    /// The derivation
    name: String,
    #[command(flatten)]
    recipes: RecipeFlags,
}

#[derive(Serialize)]
struct Shown<'a> {
    #[serde(flatten)]
    summary: Summary<'a>,
    origin: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    license: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    homepage: Option<&'a str>,
    /// The locations are URLs, or the path of local files.
    locations: Vec<String>,
    /// The attributes are all that is hashed besides the kind and the inputs.
    attributes: BTreeMap<String, Attribute>,
    inputs: Vec<Input<'a>>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Attribute {
    Text(String),
    List(Vec<String>),
}

#[derive(Serialize)]
struct Input<'a> {
    role: String,
    name: &'a str,
    id: Option<Hash>,
}

pub fn run(args: Args, cx: &Context) -> Result<()> {
    let (graph, steps) = args.recipes.graph(cx, &[args.name])?;
    let derivation = &graph[steps[0]];
    let inputs = derivation.inputs.iter();
    let shown = Shown {
        summary: Summary::of(&graph, steps[0]),
        origin: &derivation.origin,
        license: derivation.about.license.as_deref(),
        homepage: derivation.about.homepage.as_deref(),
        locations: match &derivation.action {
            Action::Local(local) => vec![local.path.display().to_string()],
            action => action.locations().iter().map(|url| redact(url)).collect(),
        },
        attributes: attributes(derivation),
        inputs: inputs
            .map(|input| Input {
                role: input.role.to_string(),
                name: &graph[input.step].name,
                id: graph.id(input.step),
            })
            .collect(),
    };
    if cx.json { output::json(&shown) } else { print(derivation, graph.id(steps[0]), &shown) }
}

/// Attributes do not depend on the inputs, so they are known even when an input's id is not.
fn attributes(derivation: &Derivation) -> BTreeMap<String, Attribute> {
    let shape = derivation.shape(|_| Some(Hash([0; 32])));
    let attributes = shape.into_iter().flat_map(|shape| shape.attributes).map(|(key, value)| match value {
        Value::Text(text) => (key, Attribute::Text(text)),
        Value::List(items) => (key, Attribute::List(items)),
    });
    attributes.collect()
}

fn print(Derivation { name, action, about, .. }: &Derivation, id: Option<Hash>, shown: &Shown) -> Result<()> {
    let id = id.map_or("unknown until `drv lock --missing` has run".into(), |id| id.to_string());
    let mut rows = vec![("name", name.as_str()), ("kind", action.kind()), ("id", &id), ("declared", shown.origin)];
    for (key, value) in [
        ("description", &about.description),
        ("version", &about.version),
        ("license", &about.license),
        ("homepage", &about.homepage),
    ] {
        rows.extend(value.as_deref().map(|value| (key, value)));
    }
    rows.extend(shown.locations.iter().map(|location| ("at", location.as_str())));
    rows.extend(shown.inputs.iter().map(|input| (input.role.as_str(), input.name)));
    for (key, value) in &shown.attributes {
        match value {
            Attribute::Text(text) => rows.push((key, text)),
            Attribute::List(items) => rows.extend(items.iter().map(|item| (key.as_str(), item.as_str()))),
        }
    }
    rows.sort_by_key(|(key, _)| *key == "script");
    let width = rows.iter().map(|(key, _)| key.len()).max().unwrap_or(0);
    for (mut key, value) in rows {
        for line in value.trim_end_matches('\n').split('\n') {
            out!("{}", format!("{:width$}  {line}", std::mem::take(&mut key)).trim_end())?;
        }
    }
    Ok(())
}
