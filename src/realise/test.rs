//! `drv test`: running the tests of some derivations.
//!
//! A test is a build whose output is always the empty directory. So a pass is an ordinary record, which is cached,
//! shared and spared by early cutoff, and a failure leaves nothing.

use std::path::PathBuf;
use std::time::Duration;

use super::fallbacks::Realiser;
use super::run::{Outcome, StepState};
use super::{Result, Session};
use crate::builder;
use crate::derivation::{Graph, Role, Step};
use crate::executor::Local;
use crate::sandbox;
use crate::store::Record;
use crate::tree::Hash;

pub struct TestResult {
    pub name: String,
    /// The test is `of` the derivation with this name.
    pub subject: String,
    pub verdict: Verdict,
    pub took: Duration,
}

pub enum Verdict {
    Passed,
    /// The test has passed before with the same inputs, here or for a trusted key.
    Cached,
    Skipped {
        reason: String,
    },
    Failed {
        reason: String,
        log: Option<PathBuf>,
    },
}

/// The passes of some tests, with all that a reader of a cache needs to find them.
#[derive(Default)]
pub struct Passes {
    pub objects: Vec<Hash>,
    pub records: Vec<Record>,
}

impl Passes {
    fn of(outcome: &Outcome, tests: &[Step]) -> Self {
        let mut objects: Vec<_> = tests.iter().filter_map(|&test| outcome.hash(test)).collect();
        objects.dedup();
        if objects.is_empty() { Self::default() } else { Self { objects, records: outcome.records() } }
    }
}

impl Session<'_> {
    /// Runs the tests that `names` ask for, and builds what they need. One failure stops no other test.
    pub fn test(&self, names: &[String], require_gpu: bool) -> Result<(Vec<TestResult>, Passes)> {
        let mut recipes = self.recipes()?;
        let names = recipes.tests(names)?;
        if names.is_empty() {
            return Ok(Default::default());
        }
        let (graph, tests) = self.lock_and_lower(&mut recipes, &names)?;
        let (gpu_tests, plain_tests): (Vec<_>, Vec<_>) =
            tests.iter().partition(|&&test| graph[test].action.needs_gpu());
        self.store_test_output()?;

        let realiser = Realiser { keep_going: true, ..self.realiser() };
        let outcome = self.attempt(&realiser, &graph, &plain_tests)?;
        let mut results: Vec<_> = plain_tests.iter().map(|&test| self.result(&graph, &outcome, test)).collect();

        if let Err(reason) = sandbox::check_gpu_access() {
            results.extend(gpu_tests.iter().map(|&test| {
                let reason = reason.clone();
                let verdict =
                    if require_gpu { Verdict::Failed { reason, log: None } } else { Verdict::Skipped { reason } };
                TestResult::new(&graph, test, verdict, Duration::ZERO)
            }));
        } else {
            // The GPU is this machine's, so only the inputs of these tests may be built on a cluster.
            let inputs: Vec<_> = gpu_tests.iter().flat_map(|&test| graph[test].inputs_as(|_| true)).collect();
            if self.options.slurm.is_some() {
                self.attempt(&realiser, &graph, &inputs)?;
            }
            let executor = &Local { jobs: self.options.jobs, memory: self.options.memory };
            let outcome = self.attempt(&Realiser { executor, ..realiser }, &graph, &gpu_tests)?;
            results.extend(gpu_tests.iter().map(|&test| self.result(&graph, &outcome, test)));
        }
        results.sort_by(|a, b| a.name.cmp(&b.name));
        Ok((results, Passes::of(&outcome, &plain_tests)))
    }

    /// Returns the passes that are on record for the tests of `names`. No test runs.
    pub fn recorded_passes(&self, names: &[String]) -> Result<Passes> {
        let recipes = self.read_recipes()?;
        let names = recipes.tests(names)?;
        if names.is_empty() {
            return Ok(Passes::default());
        }
        let (graph, tests) = recipes.graph(&names, self.store, self.watch)?;
        self.store_test_output()?;
        Ok(Passes::of(&self.dry_run(&graph, &tests)?, &tests))
    }

    /// With the output of every test present, a pass needs only its record. It then outlasts a collection.
    fn store_test_output(&self) -> Result<()> {
        self.store.commit(builder::test_output(self.store, self.watch)?, "passed", &[])?;
        Ok(())
    }

    fn result(&self, graph: &Graph, outcome: &Outcome, test: Step) -> TestResult {
        let result = &outcome[test];
        let verdict = match result.state {
            StepState::Built => Verdict::Passed,
            StepState::Present | StepState::Substituted => Verdict::Cached,
            StepState::Failed => Verdict::Failed {
                reason: result.error.clone().unwrap_or_default(),
                log: result.key.map(|key| self.store.log_path(&key)),
            },
            _ => {
                let needed = graph.explore(test, |_| true, |_| true);
                let failed = needed.into_iter().find(|&step| outcome[step].state == StepState::Failed);
                let reason = failed.map_or("it did not run".into(), |step| format!("`{}` failed", graph[step].name));
                Verdict::Failed { reason, log: None }
            }
        };
        TestResult::new(graph, test, verdict, result.duration())
    }
}

impl TestResult {
    fn new(graph: &Graph, test: Step, verdict: Verdict, took: Duration) -> Self {
        let subject = graph[test].input(&Role::Tested).unwrap_or(test);
        Self { name: graph[test].name.clone(), subject: graph[subject].name.clone(), verdict, took }
    }
}
