//! Two sets of recipes or two manifests: what moved, and what would rebuild. Nothing is fetched or resolved.

use std::collections::HashMap;
use std::path::PathBuf;

use serde_json::json;

use super::{Args, Format};
use crate::cli::{Context, Result, output};
use crate::derivation::{Action, Local};
use crate::explain::render::causes::{Account, first_lines, headline, kind_words, verb};
use crate::explain::render::comment::{Comment, cell};
use crate::explain::{self, Cause, Side};
use crate::realise::run::{Run, Vertex};
use crate::text::markup::Code;
use crate::text::{counted, number, some_of};

/// Whether they differ.
pub fn compare(places: [PathBuf; 2], args: &Args, cx: &Context) -> Result<bool> {
    let store = cx.store()?;
    let [old, new] = places.map(|place| -> Result<_> {
        let mut flags = args.flags.recipes.clone();
        flags.file = Some(place);
        let (graph, _) = flags.graph(cx, &[])?;
        Ok((Run::unbegun(&graph), graph))
    });
    let (old, new) = (old?, new?);
    let in_memory = |step| matches!(&new.1[step].action, Action::Local(Local { embedded: Some(_), .. }));
    let is_manifest: Vec<_> = new.1.steps().map(in_memory).collect();
    let sides = [&old, &new].map(|(run, graph)| Side { run, graph: Some(graph) });
    let [old, new] = sides.map(|side| &side.run.outline.vertices[..]);
    let [old_names, new_names] = [old, new].map(|vertices| declared(vertices).collect::<HashMap<_, _>>());

    if let Some(first) = old.iter().chain(new).find(|vertex| vertex.id.is_none()) {
        cx.watch
            .warn(format!("`{}` is not locked, so its packages are not compared; `drv lock` resolves it", first.name));
    }

    let pairs: Vec<_> = declared(new).filter_map(|(name, index)| Some([*old_names.get(name)?, index])).collect();
    // A manifest is also a derivation. That it differs is no news, unless something is built from it.
    let listed = pairs.iter().copied().filter(|&[_, index]| !is_manifest[index]);
    let causes = explain::causes(store, sides, &listed.collect::<Vec<_>>())?;
    let mut affected = vec![false; new.len()];
    causes.iter().flat_map(|cause| &cause.vertices).for_each(|&vertex| affected[vertex] = true);
    for (index, vertex) in new.iter().enumerate() {
        affected[index] |= vertex.inputs.iter().any(|&(_, input)| affected[input]);
    }
    // Ids decide. Without them, as long as a lock entry is missing, all that follows a cause counts.
    let rebuilt = pairs.iter().filter(|&&[o, n]| old[o].id != new[n].id || (new[n].id.is_none() && affected[n]));
    let lacking = |vertices, others: &HashMap<_, _>| -> Vec<_> {
        declared(vertices).map(|(name, _)| name).filter(|name| !others.contains_key(name)).collect()
    };
    let lists = [
        ("added", lacking(new, &old_names)),
        ("removed", lacking(old, &new_names)),
        ("would rebuild", rebuilt.map(|&[_, index]| new[index].name.as_str()).collect()),
    ];

    let (account, limit) = (Account { causes: &causes, run: sides[1].run, paths: None }, args.listed());
    let differ = lists.iter().any(|(_, names)| !names.is_empty());
    let [added, removed, rebuilt] = lists.each_ref().map(|(_, names)| names);
    let summary = match differ {
        false => "Nothing differs that would be built.".into(),
        true => format!(
            "{}; {} would rebuild, {} added, {} removed.",
            counted(causes.len(), "change"),
            counted(rebuilt.len(), "derivation"),
            number(added.len()),
            number(removed.len())
        ),
    };
    let lists = lists.iter().filter(|(_, names)| !names.is_empty());
    match args.format {
        Format::Json => {
            let derivations = json!({"added": added, "removed": removed, "rebuild": rebuilt});
            output::json(&json!({"causes": account.json(), "derivations": derivations}))?;
        }
        Format::Text => {
            let lists: String =
                lists.map(|(what, names)| format!("\n{what}: {}", some_of(names.iter(), limit))).collect();
            out!("{}", format!("{summary}\n{}{lists}", account.text(limit)).trim_end())?;
        }
        Format::Markdown => out!("{}", markdown(&summary, &account, lists, limit))?,
    }
    Ok(differ)
}

fn markdown<'a>(
    summary: &str,
    Account { causes, run, .. }: &Account,
    lists: impl Iterator<Item = &'a (&'a str, Vec<&'a str>)>,
    limit: usize,
) -> String {
    let (mut comment, shown) = (Comment::new(summary), &causes[..causes.len().min(limit)]);
    let rows = shown.iter().map(|Cause { change, vertices }| {
        let [old, new] = [&change.old, &change.new].map(|value| value.as_deref().filter(|_| change.lines.is_none()));
        let what = cell(Some(&*change.what).filter(|what| !what.is_empty()));
        let steps = some_of(vertices.iter().map(|&vertex| cell(Some(&run.outline.vertices[vertex].name))), 3);
        [format!("{} {}", kind_words(change.kind), verb(change)), what, cell(old), cell(new), steps]
    });
    comment.table(["", "what", "old", "new", "in"], rows, causes.len());
    for (what, names) in lists {
        comment.add(&format!("\n**{what}:** {}\n", some_of(names.iter().map(|name| Code(name)), limit.min(200))));
    }
    for Cause { change, .. } in shown {
        change.lines.iter().for_each(|hunks| comment.fold(&headline(change), &first_lines(hunks)));
    }
    comment.finish()
}

fn declared(vertices: &[Vertex]) -> impl Iterator<Item = (&str, usize)> {
    vertices.iter().zip(0..).filter(|(vertex, _)| !vertex.internal).map(|(vertex, index)| (vertex.name.as_str(), index))
}
