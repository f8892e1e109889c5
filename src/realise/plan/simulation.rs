//! The real plan and queue under a simulated clock, over the stack that `docs/clusters.md` describes.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Plan, Report, State, Work};
use crate::derivation::{Action, Build, Derivation, Graph, Input, Role, Step};
use crate::limit::show_duration;
use crate::realise::schedule::queue::Queue;
use crate::store::Record;

const MANUAL: &str = include_str!("../../../docs/clusters.md");
/// Slurm takes this long to start a job and to move its inputs and its result.
const OVERHEAD: Duration = Duration::from_mins(2);

struct Stack {
    graph: Graph,
    durations: Vec<Duration>,
}

impl Stack {
    /// Reads the manual's table of assumptions, so that the two cannot differ.
    fn assumed() -> Self {
        let mut graph = Graph::default();
        let mut durations = Vec::new();
        let rows = MANUAL.lines().skip_while(|line| *line != "| build | minutes | after |").skip(2);
        for row in rows.take_while(|row| row.starts_with('|')) {
            let [_, name, minutes, after, _] = row.split('|').map(str::trim).collect::<Vec<_>>()[..] else {
                panic!("{row}")
            };
            let input = |name| Input { role: Role::Dep, step: graph.find(name).expect(name) };
            let inputs = after.split_terminator(", ").map(input).collect();
            graph.add(Derivation::new(
                name,
                Action::Build(Build { script: name.into(), ..Build::default() }.into()),
                inputs,
            ));
            durations.push(Duration::from_mins(minutes.parse().unwrap()) + OVERHEAD);
        }
        Self { graph, durations }
    }

    fn plan(&self, duration: impl Fn(Step) -> Duration) -> Plan<'_> {
        Plan::new(&self.graph, &Vec::from_iter(self.graph.steps()), duration)
    }

    /// Returns the time until all is built, with one job at a time on each node. The plan is ordered by `guess`.
    fn simulate(&self, nodes: usize, guess: impl Fn(Step) -> Duration) -> Duration {
        let mut plan = self.plan(guess);
        let mut queue = Queue::default();
        let mut running = BTreeMap::new();
        let mut now = Duration::ZERO;
        loop {
            while let tasks @ [_, ..] = &plan.take_tasks()[..] {
                for task in tasks {
                    match task.work {
                        Work::Run => queue.push(*task, plan.rank(task.step)),
                        Work::LookUp | Work::Obtain => plan.report(task, Report::Miss),
                    }
                }
            }
            while running.len() < nodes
                && let Some((task, _)) = queue.pop()
            {
                running.insert((now + self.durations[task.step.index()], task.step), task);
            }
            let Some(((end, _), task)) = running.pop_first() else { break };
            now = end;
            plan.report(&task, Report::Present(Record::built(task.key, task.key, "")));
        }
        assert!(self.graph.steps().all(|step| plan.state(step) == State::Present));
        now
    }
}

#[test]
fn the_manual_gives_what_the_simulation_does() {
    let stack = Stack::assumed();
    let measured = |step: Step| stack.durations[step.index()];
    let plan = stack.plan(measured);
    let work = stack.durations.iter().sum::<Duration>();
    let critical_path = stack.graph.steps().map(|step| plan.rank(step)).max().unwrap();
    let row = |nodes: usize| {
        let times = [stack.simulate(nodes, |_| Duration::from_mins(1)), stack.simulate(nodes, measured), critical_path];
        // No schedule beats the first bound, and by Graham's theorem none that leaves no node idle passes the second.
        let spread = work / nodes as u32;
        assert!(times[..2].iter().all(|time| (critical_path.max(spread)..=critical_path + spread).contains(time)));
        format!("| {nodes} | {} |\n", times.map(show_duration).join(" | "))
    };
    let table = [1, 2, 4, 8, 64].map(row).concat();
    println!("| nodes | first run | durations measured | critical path |\n{table}");
    assert!(MANUAL.contains(&table));
}
