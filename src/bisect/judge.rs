//! Building one mixture, and giving a verdict on it. Nothing is judged twice.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;

use super::log::{Log, Trial};
use super::{Error, PROJECT, Result, Verdict};
use crate::derivation::{Graph, Step};
use crate::explain::Mixture;
use crate::realise::run::Outcome;
use crate::realise::{Session, View};
use crate::tree::Hash;

/// As with `git bisect run`, a command exits with this code if it cannot judge.
const CANNOT_JUDGE: i32 = 125;

pub struct Judge<'a> {
    pub session: &'a Session<'a>,
    /// With no command, the build and its tests decide.
    pub command: &'a [OsString],
    pub view: &'a View,
    pub log: Log,
    pub on_trial: &'a dyn Fn(&Trial),
}

impl Judge<'_> {
    /// Judges the first target of `mixture`. The others are its tests.
    pub fn trial(&mut self, mixture: Option<Mixture>, what: String) -> Result<Trial> {
        let Some(Mixture { mut graph, targets }) = mixture else {
            return Ok(Trial {
                verdict: Verdict::Skip,
                what,
                failed: Vec::new(),
                ids: String::new(),
                objects: None,
                is_repeat: true,
            });
        };
        graph.project = PROJECT.into();
        let ids = Hash::tagged("drv bisect ids 1", &Vec::from_iter(targets.iter().map(|&step| graph.id(step)))).short();
        if let Some(known) = self.log.trials.iter().find(|trial| trial.ids == ids) {
            return Ok(known.clone());
        }
        let target = targets[0];
        let tests = &targets[1..];
        let tested = tests.iter().flat_map(|&test| graph[test].inputs_as(|_| true));
        let built = self.session.try_run(&graph, &Vec::from_iter(tested.chain([target])))?;
        let failed = failed_steps(&graph, &built)?;
        let mut trial = Trial { verdict: Verdict::Bad, what, failed, ids, objects: None, is_repeat: false };
        match built.hash(target).filter(|_| trial.failed.is_empty()) {
            None if self.command.is_empty() => {}
            None => trial.verdict = Verdict::Skip,
            Some(object) => {
                let keys: Vec<_> =
                    tests.iter().map(|&test| Some(graph[test].shape(|input| built.hash(input))?.key())).collect();
                trial.objects = Some(Hash::tagged("drv bisect objects 1", &(object, keys)).short());
                if let Some(same) = self.log.trials.iter().find(|known| known.objects == trial.objects) {
                    trial = Trial { verdict: same.verdict, failed: same.failed.clone(), is_repeat: true, ..trial };
                } else if self.command.is_empty() {
                    trial.failed = failed_steps(&graph, &self.session.try_run(&graph, tests)?)?;
                    trial.verdict = if trial.failed.is_empty() { Verdict::Good } else { Verdict::Bad };
                } else {
                    trial.verdict = self.run_command(&graph, target, object)?;
                }
            }
        }
        self.log.add(trial.clone())?;
        (self.on_trial)(&trial);
        Ok(trial)
    }

    fn run_command(&self, graph: &Graph, target: Step, object: Hash) -> Result<Verdict> {
        let names = [graph[target].name.clone()];
        let command = self.session.command_on(graph, &[target], &[object], &names, self.view, self.command.to_vec())?;
        let status = match command.run_as_step(self.session.watch) {
            // The closure lacks the program, or it cannot start. A shell would exit with 127 or 126.
            Err(error) if error.command_status().is_some() => {
                self.session.watch.warn(error.to_string());
                return Ok(Verdict::Bad);
            }
            status => status?,
        };
        match status.code() {
            Some(0) => Ok(Verdict::Good),
            Some(CANNOT_JUDGE) => Ok(Verdict::Skip),
            Some(1..128) => Ok(Verdict::Bad),
            code => Err(Error::Aborted(code.unwrap_or(128 + status.signal().unwrap_or_default()))),
        }
    }
}

/// Returns the names of the steps that failed. A failed download or a lack of memory says nothing about a change, and
/// stops the search.
fn failed_steps(graph: &Graph, outcome: &Outcome) -> Result<Vec<String>> {
    let names = outcome.failures.iter().map(|failure| {
        let name = graph[failure.step].name.clone();
        if failure.error.is_fault_of_step() { Ok(name) } else { Err(Error::NoVerdict(name)) }
    });
    names.collect()
}
