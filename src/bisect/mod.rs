//! `drv bisect`: finding the change that broke a derivation.
//!
//! `ends` makes a graph of the good and of the bad recipes. The causes that `drv diff` would list are searched first, on
//! mixtures of the two graphs. If the cause is a commit's pin, `commits` then searches its history. `search` has the two
//! algorithms, `judge` builds and judges one mixture, and `log` keeps the verdicts.

mod commits;
mod ends;
mod error;
mod judge;
mod log;
mod search;

pub use commits::{Commits, Culprit};
pub use error::{Error, Result};
pub use log::Trial;
pub use search::Verdict;

use std::ffi::OsString;
use std::path::PathBuf;

use crate::derivation::{Graph, Step};
use crate::explain::render::causes::headline;
use crate::explain::{Cause, Difference};
use crate::limit;
use crate::realise::run::Run;
use crate::realise::{Session, View};
use crate::text::some_of;
use crate::tree::Hash;
use commits::commit_of;
use ends::{End, Ends};
use judge::Judge;
use log::Log;

/// The mixtures are a project of their own in the history, so that `drv why` still compares with the user's last run.
const PROJECT: &str = "<bisect>";

pub struct Request<'a> {
    pub name: &'a str,
    pub good: &'a str,
    pub bad: &'a str,
    /// If this is empty, the build and its tests decide.
    pub command: &'a [OsString],
    pub view: &'a View,
    /// The verdicts of a search that was stopped are not used.
    pub restart: bool,
}

pub struct Found {
    /// It takes all of these together. The one whose commits were searched comes first.
    pub causes: Vec<Cause>,
    /// The causes name vertices of this outline of the bad end.
    pub run: Run,
    pub commits: Commits,
    /// The bad end still fails without these causes.
    pub has_other_faults: bool,
    pub steps: usize,
    pub log: PathBuf,
}

struct Search<'a> {
    difference: Difference<'a>,
    bad_graph: &'a Graph,
    /// These are the derivation and its tests, as steps of the bad graph.
    targets: Vec<Step>,
    judge: Judge<'a>,
    /// These steps fail at the bad end.
    symptoms: Vec<String>,
}

pub fn run(session: &Session, request: &Request, on_trial: &dyn Fn(&Trial)) -> Result<Found> {
    let ends = Ends { session, name: request.name, with_tests: request.command.is_empty() };
    let good = ends.resolve(request.good)?;
    let bad = ends.resolve(request.bad)?;
    let same_test =
        |&test: &Step| Some([*good.tests.iter().find(|&&old| good.graph[old].name == bad.graph[test].name)?, test]);
    let pairs: Vec<_> = [[good.target, bad.target]].into_iter().chain(bad.tests.iter().filter_map(same_test)).collect();
    let difference = Difference::between(session.store, [&good.graph, &bad.graph], &pairs)?;
    if difference.suspects.is_empty() {
        return Err(Error::NoDifference(request.name.into()));
    }
    let log = Log::open(session.store, &identity(&good, &bad, request.command), request.restart)?;
    if !log.trials.is_empty() {
        session.watch.warn(format!(
            "going on from the {} verdicts of a search that was stopped; `--restart` drops them",
            log.trials.len()
        ));
    }
    let judge = Judge { session, command: request.command, view: request.view, log, on_trial };
    let targets = [bad.target].into_iter().chain(bad.tests.iter().copied()).collect();
    let mut search = Search { difference, bad_graph: &bad.graph, targets, judge, symptoms: Vec::new() };
    search.judge_ends(&good)?;
    let mut found = search.find()?;
    if let Some(work_tree) = &bad.work_tree {
        found.shorten_paths(&format!("{}/", work_tree.root().display()));
    }
    Ok(found)
}

/// Two searches are the same if their ends are, and their commands with the scripts that those name.
fn identity(good: &End, bad: &End, command: &[OsString]) -> Hash {
    let ids =
        [good, bad].map(|end| Vec::from_iter([end.target].iter().chain(&end.tests).map(|&step| end.graph.id(step))));
    let script = |word: &OsString| {
        let file = std::fs::File::open(Some(word).filter(|word| std::path::Path::new(word).is_file())?).ok()?;
        Some(Hash::of(&limit::RECIPE_SIZE.read(file).ok()?))
    };
    let words: Vec<_> = command.iter().map(|word| (word.as_encoded_bytes(), script(word))).collect();
    Hash::tagged("drv bisect 1", &(ids, words))
}

impl Search<'_> {
    fn all_suspects(&self) -> Vec<usize> {
        (0..self.difference.suspects.len()).collect()
    }

    /// Both ends are judged too, because a search between two wrong ones would still name a culprit.
    fn judge_ends(&mut self, good: &End) -> Result<()> {
        let without_changes = self.difference.mixture(&self.targets, &[]);
        if without_changes.as_ref().is_none_or(|it| it.graph.id(it.targets[0]) != good.graph.id(good.target)) {
            return Err(Error::Inseparable);
        }
        let with_changes = self.difference.mixture(&self.targets, &self.all_suspects());
        for (end, expected, mixture) in [("good", Verdict::Good, without_changes), ("bad", Verdict::Bad, with_changes)]
        {
            let trial = self.judge.trial(mixture, format!("the {end} end"))?;
            if trial.verdict != expected {
                self.judge.log.end()?;
                let why = match (&trial.failed[..], trial.verdict) {
                    ([], Verdict::Good) => "it passes".into(),
                    ([], Verdict::Bad) => "the command fails on it".into(),
                    ([], Verdict::Skip) => "the command cannot judge it".into(),
                    (failed, _) => format!("{} failed", some_of(failed.iter().map(|name| format!("`{name}`")), 5)),
                };
                return Err(Error::WrongEnd { end, why });
            }
            self.symptoms = trial.failed;
        }
        Ok(())
    }

    /// A mixture can fail in a way of its own, as when a pin has moved and its patch has not. That is not the fault.
    fn shows_fault(&mut self, applied: &[usize]) -> Result<bool> {
        let Difference { causes, suspects, .. } = &self.difference;
        let what = some_of(applied.iter().map(|&suspect| headline(&causes[suspects[suspect][0]].change)), 3);
        let trial = self.judge.trial(self.difference.mixture(&self.targets, applied), format!("with {what}"))?;
        Ok(trial.verdict == Verdict::Bad
            && (self.symptoms.is_empty() || trial.failed.iter().any(|name| self.symptoms.contains(name))))
    }

    fn find(mut self) -> Result<Found> {
        let culprits = search::smallest_bad_set(self.difference.suspects.len(), |applied| self.shows_fault(applied))?;
        // A build can fail for any number of reasons, so a mixture's failure may not be the one that the user sees.
        let is_build_failure = self
            .symptoms
            .iter()
            .filter_map(|name| self.bad_graph.find(name))
            .any(|step| !self.bad_graph[step].action.is_test());
        let mut others = self.all_suspects();
        others.retain(|suspect| !culprits.contains(suspect));
        let has_other_faults = is_build_failure && self.shows_fault(&others)?;

        let mut causes: Vec<_> =
            culprits.iter().rev().flat_map(|&suspect| self.difference.suspects[suspect].clone()).collect();
        let moved_pin = causes.iter().enumerate().find_map(|(position, &cause)| {
            let [old, new] = self.difference.changed_actions(&self.difference.causes[cause])?.map(commit_of);
            Some((position, old?, new?)).filter(|(_, old, new)| old.rev != new.rev)
        });
        let mut commits = Commits::default();
        if let Some((position, old, new)) = moved_pin {
            causes.swap(0, position);
            commits = self.commits(&culprits, old, new)?;
        }
        self.judge.log.end()?;
        let Difference { causes: all, runs: [_, run], .. } = self.difference;
        let causes = causes.into_iter().map(|cause| all[cause].clone()).collect();
        Ok(Found { causes, run, commits, has_other_faults, steps: self.judge.log.steps(), log: self.judge.log.path })
    }
}

impl Found {
    /// Names the files of a git revision by their paths in the repository.
    fn shorten_paths(&mut self, root: &str) {
        let whats = self.causes.iter_mut().map(|cause| &mut cause.change.what);
        for text in whats.chain(self.run.outline.vertices.iter_mut().map(|vertex| &mut vertex.origin)) {
            *text = text.replace(root, "");
        }
    }
}
