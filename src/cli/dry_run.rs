//! `drv realise --dry-run`

use std::collections::HashSet;
use std::fmt;

use serde_json::json;

use super::flags::RealiseFlags;
use super::{Context, Error, Result, output};
use crate::derivation::Action;
use crate::http::redact;
use crate::limit::show_size;
use crate::realise::{Failure, How};
use crate::text::counted;

#[derive(Default, serde::Serialize)]
struct Foreseen<'a> {
    name: &'a str,
    /// `lock`, `download`, `substitute` or `build`.
    action: &'a str,
    /// Otherwise early cutoff may spare it.
    certain: bool,
    size: Option<u64>,
    pin: Option<String>,
    urls: Vec<String>,
    /// A download that this machine has, in a mirror or at a `file` URL.
    local: bool,
}

impl fmt::Display for Foreseen<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {} {}", if self.certain { "would" } else { "may" }, self.action, self.name)?;
        self.size.iter().try_for_each(|size| write!(f, " ({})", show_size(*size)))?;
        if self.local {
            return write!(f, ", from this machine");
        }
        self.pin.iter().try_for_each(|pin| write!(f, "\n  pin {pin}"))?;
        self.urls.iter().try_for_each(|url| write!(f, "\n  {url}"))
    }
}

/// Nothing is resolved either, so a missing lock entry is one of the things to do, unless `--locked` refuses it.
pub fn run(names: &[String], flags: &RealiseFlags, cx: &Context) -> Result<()> {
    let realiser = flags.realiser(cx)?;
    let (mut paths, mut derived) = (Vec::new(), Vec::new());
    for name in names {
        match flags.recipes.store_path(cx, name)? {
            Some((short, _)) => paths.push((name, short)),
            None => derived.push(name.clone()),
        }
    }
    let (graph, targets) = match &derived[..] {
        [] => Default::default(),
        names if flags.locked => flags.graph(cx, names)?,
        names => flags.recipes.graph(cx, names)?,
    };
    let mut survey = realiser.survey(&graph, &targets, &cx.watch)?;
    cx.watch.check()?;
    if let Some(failure) = survey.failures.pop() {
        let Failure { step, error, .. } = failure;
        return Err(Error::new(format!("`{}` cannot be looked up: {error}", graph[step].name)).with_hint(error.hint()));
    }
    let mut entries = Vec::new();
    for (path, short) in paths {
        if cx.stored(path)?.is_none() {
            let remote = realiser.caches.find(&short).and_then(|hash| realiser.size_to_pull(hash, &mut HashSet::new()));
            let size = remote.ok_or_else(|| Error::new(format!("`{path}` is not in the store or in a cache")))?;
            entries.push(Foreseen {
                action: "substitute",
                name: path,
                size: Some(size),
                certain: true,
                ..Foreseen::default()
            });
        }
    }
    let mut counted_once = HashSet::new();
    for step in graph.steps() {
        let (derivation, fate) = (&graph[step], &survey[step]);
        let action = match (fate.how, &derivation.action) {
            (How::WouldSubstitute, _) => "substitute",
            (How::WouldBuild | How::MayBuild, Action::Unlocked { .. }) => "lock",
            (How::WouldBuild | How::MayBuild, action) if action.is_download() => "download",
            (How::WouldBuild | How::MayBuild, _) => "build",
            _ => continue,
        };
        let mut entry = Foreseen {
            action,
            name: &derivation.name,
            certain: fate.how != How::MayBuild || graph.id(step).is_none(),
            ..Foreseen::default()
        };
        if action == "substitute" {
            entry.size = survey.hash(step).and_then(|hash| realiser.size_to_pull(hash, &mut counted_once));
        } else if action == "download" {
            entry.size = if let Action::Fetch { download, .. } = &derivation.action { download.size } else { None };
            entry.pin = derivation.action.pin();
            entry.urls = derivation.action.locations().iter().map(|url| redact(url)).collect();
            entry.local = realiser.fetcher.is_available_offline(&derivation.action, &cx.watch);
        }
        entries.push(entry);
    }
    if cx.json {
        return output::json(&json!({ "paths": {}, "built": [], "substituted": [], "plan": entries }));
    }
    entries.iter().try_for_each(|entry| out!("{entry}"))?;
    let bytes: u64 = entries.iter().filter(|entry| !entry.local).filter_map(|entry| entry.size).sum();
    match (entries.len(), bytes) {
        (0, _) => note!("nothing to do"),
        (count, 0) => note!("{}", counted(count, "step")),
        (count, bytes) => note!("{}, with {} known to be downloaded", counted(count, "step"), show_size(bytes)),
    }
    Ok(())
}
