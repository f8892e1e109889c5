//! The plan against a model of a store, with no process and no thread.

use std::collections::{HashMap, HashSet};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::derivation::{Action, Build, Derivation, Input, Role};

/// Step N is called `N`, and takes the steps that `inputs[N]` lists.
fn graph(inputs: &[Vec<usize>]) -> (Graph, Vec<Step>) {
    let mut graph = Graph::default();
    let mut steps = Vec::<Step>::new();
    for (name, inputs) in inputs.iter().enumerate() {
        let inputs = inputs.iter().map(|&input| Input { role: Role::Dep, step: steps[input] }).collect();
        let build = Build { script: name.to_string(), ..Build::default() };
        steps.push(graph.add(Derivation::new(name.to_string(), Action::Build(build.into()), inputs)));
    }
    (graph, steps)
}

#[derive(Default)]
struct Model {
    records: HashMap<Hash, Hash>,
    present: HashSet<Hash>,
    /// These steps give another object each time.
    erratic: HashSet<usize>,
    /// Each object has the key that gave it.
    made_from: HashMap<Hash, Hash>,
}

impl Model {
    /// `pick` says which of the unanswered tasks ends next. Returns the steps that ran.
    fn drive(&mut self, plan: &mut Plan, mut pick: impl FnMut(usize) -> usize) -> Vec<usize> {
        let mut out = Vec::new();
        let mut ran = Vec::new();
        loop {
            for task in plan.take_tasks() {
                let is_here = |input: &Input| self.present.contains(&plan.hash(input.step).unwrap());
                assert!(task.work != Work::Run || plan.graph[task.step].inputs.iter().all(is_here));
                out.push(task);
            }
            if out.is_empty() {
                return ran;
            }
            let task = out.swap_remove(pick(out.len()));
            let known = self.records.get(&task.key).copied();
            let record = |object| Record::built(task.key, object, "");
            let report = match task.work {
                Work::LookUp => known.map(record).map(Report::Known),
                Work::Obtain => known.filter(|object| self.present.contains(object)).map(record).map(Report::Present),
                Work::Run => {
                    let chance = self.erratic.contains(&task.step.index()).then_some(self.made_from.len());
                    let object = Hash::tagged("object", &(task.key, chance));
                    self.records.insert(task.key, object);
                    self.present.insert(object);
                    self.made_from.insert(object, task.key);
                    ran.push(task.step.index());
                    Some(Report::Present(record(object)))
                }
            };
            plan.report(&task, report.unwrap_or(Report::Miss));
        }
    }

    fn realise<'a>(&mut self, graph: &'a Graph, targets: &[Step]) -> (Plan<'a>, Vec<usize>) {
        let mut plan = Plan::new(graph, targets, |_| Duration::ZERO);
        let ran = self.drive(&mut plan, |_| 0);
        (plan, ran)
    }
}

#[test]
fn a_present_target_needs_none_of_its_inputs() {
    let (graph, steps) = graph(&[vec![], vec![0], vec![1]]);
    let mut model = Model::default();
    let (plan, ran) = model.realise(&graph, &steps[2..]);
    assert_eq!(ran, [0, 1, 2]);
    model.present = HashSet::from([plan.hash(steps[2]).unwrap()]);
    let (plan, ran) = model.realise(&graph, &steps[2..]);
    assert_eq!((ran, plan.state(steps[0]), plan.state(steps[2])), (vec![], State::Known, State::Present));
}

#[test]
fn a_rebuild_that_gives_another_object_rewinds_what_was_present() {
    let (graph, steps) = graph(&[vec![], vec![0], vec![0, 1]]);
    let mut model = Model { erratic: HashSet::from([0]), ..Model::default() };
    let (plan, _) = model.realise(&graph, &steps[1..2]);
    model.present.remove(&plan.hash(steps[0]).unwrap());
    assert_eq!(model.realise(&graph, &steps[1..]).1, [0, 1, 2]);
}

#[test]
fn rank_is_the_longest_chain_to_a_target() {
    let (graph, steps) = graph(&[vec![], vec![], vec![0], vec![1, 2], vec![1]]);
    let plan = Plan::new(&graph, &steps[3..4], |step| Duration::from_secs([1, 5, 10, 2, 100][step.index()]));
    assert_eq!(steps.iter().map(|&step| plan.rank(step).as_secs()).collect::<Vec<_>>(), [13, 7, 12, 2, 0]);
}

#[test]
fn a_long_chain_needs_no_deep_stack() {
    let (graph, steps) = graph(&(0..20_000usize).map(|n| Vec::from_iter(n.checked_sub(1))).collect::<Vec<_>>());
    assert_eq!(Model::default().realise(&graph, &steps[19_999..]).1.len(), 20_000);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn whatever_is_collected_and_whatever_ends_first_no_closure_mixes_two_builds(
        edges in prop::collection::vec(any::<u16>(), 1..14),
        erratic: u16,
        rounds in prop::collection::vec(any::<(u16, u64, u64)>(), 1..5),
    ) {
        let bits = |mask: u16, below: usize| (0..below).filter(move |bit| mask >> bit & 1 == 1);
        let (graph, steps) = graph(&edges.iter().enumerate().map(|(n, &mask)| bits(mask, n).collect()).collect::<Vec<_>>());
        let mut model = Model { erratic: bits(erratic, 16).collect(), ..Model::default() };
        for (wanted, kept, mut order) in rounds {
            model.present.retain(|object| kept >> (object.0[0] % 64) & 1 == 1);
            let targets: Vec<_> = bits(wanted, steps.len()).map(|n| steps[n]).collect();
            let mut plan = Plan::new(&graph, &targets, |_| Duration::ZERO);
            model.drive(&mut plan, |out| {
                order = order.rotate_left(7);
                order as usize % out
            });
            for &target in &targets {
                prop_assert_eq!(plan.state(target), State::Present);
                prop_assert!(model.present.contains(&plan.hash(target).unwrap()));
            }
            for step in graph.reach(&targets, |_| true) {
                let key = graph[step].shape(|input| plan.hash(input)).unwrap().key();
                prop_assert_eq!(model.made_from[&plan.hash(step).unwrap()], key);
            }
        }
    }
}
