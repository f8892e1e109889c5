//! How long steps will take, by what they took last time.

use std::collections::HashMap;
use std::time::Duration;

use crate::derivation::{Action, Derivation, Graph, Step};
use crate::realise::Event;
use crate::realise::plan::{Plan, State};
use crate::store::Cost;

/// A step that has never run gets a guess, which is good enough to put builds first and large downloads before small.
pub fn duration(derivation: &Derivation, costs: &HashMap<String, Cost>) -> Duration {
    const BYTES_A_SECOND: f64 = 20e6;
    match (costs.get(&derivation.name), &derivation.action) {
        (Some(cost), _) => cost.duration,
        (None, Action::Build(_)) => Duration::from_secs(60),
        (None, Action::Fetch { download, .. }) if let Some(size) = download.size => {
            Duration::from_secs_f64(size as f64 / BYTES_A_SECOND)
        }
        (None, _) => Duration::from_secs(1),
    }
}

/// The time remaining is the longer of the critical path and all the work spread over `width` builds at once. It is
/// unknown while some remaining build has never been measured.
pub fn progress(
    graph: &Graph,
    plan: &Plan,
    costs: &HashMap<String, Cost>,
    width: usize,
    spent: impl Fn(Step) -> Duration,
) -> Event<'static> {
    let mut settled = 0;
    let mut total = 0;
    let mut is_measured = true;
    let mut chain = Duration::ZERO;
    let mut work = Duration::ZERO;
    for step in graph.steps().filter(|&step| plan.state(step) != State::Unreached) {
        total += 1;
        if matches!(plan.state(step), State::Known | State::Present | State::Failed) {
            settled += 1;
            continue;
        }
        let derivation = &graph[step];
        is_measured &= costs.contains_key(&derivation.name) || !matches!(derivation.action, Action::Build(_));
        let whole = duration(derivation, costs);
        let spent = spent(step).min(whole);
        chain = chain.max(plan.rank(step) - spent);
        work += whole - spent;
    }
    let remaining = chain.max(work / width.max(1) as u32);
    Event::Tick { settled, total, remaining: is_measured.then_some(remaining) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::derivation::{Build, Input, Role};

    #[test]
    fn what_remains_is_the_longest_chain_or_all_the_work_spread_out() {
        let mut graph = Graph::default();
        let mut costs = HashMap::new();
        for (name, seconds, after) in [("a", 30, None), ("b", 20, Some("a")), ("c", 40, None)] {
            let inputs = Vec::from_iter(after.map(|after| Input { role: Role::Dep, step: graph.find(after).unwrap() }));
            graph.add(Derivation::new(name, Action::Build(Build::default().into()), inputs));
            costs.insert(name.to_owned(), Cost { duration: Duration::from_secs(seconds), peak_memory: 0 });
        }
        let remaining = |costs: &HashMap<_, _>, width, spent_on_a| {
            let plan = Plan::new(&graph, &Vec::from_iter(graph.steps()), |step| duration(&graph[step], costs));
            let spent = |step: Step| Duration::from_secs(if step.index() == 0 { spent_on_a } else { 0 });
            let Event::Tick { remaining, .. } = progress(&graph, &plan, costs, width, spent) else { unreachable!() };
            remaining.map(|remaining| remaining.as_secs())
        };
        let cases = [(1, 0), (8, 0), (8, 5), (1, 1000)];
        assert_eq!(cases.map(|(width, spent)| remaining(&costs, width, spent)), [90, 50, 45, 60].map(Some));
        costs.remove("c");
        assert_eq!(remaining(&costs, 8, 0), None);
    }
}
