//! How long steps will take, by what they took last time.

use std::collections::HashMap;
use std::time::Duration;

use super::Event;
use super::plan::{Plan, State};
use crate::derivation::{Action, Derivation, Graph, Step};
use crate::store::Cost;

/// For what has never run, a guess that is good enough to put builds before chores and large downloads before small.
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

/// The time remaining is the longer of the critical path and all the work spread over `width` builds at once. There is
/// none while a build that is left has never been measured.
pub fn progress(
    graph: &Graph,
    plan: &Plan,
    costs: &HashMap<String, Cost>,
    width: usize,
    spent: impl Fn(Step) -> Duration,
) -> Event<'static> {
    let (mut settled, mut total, mut is_measured) = (0, 0, true);
    let (mut chain, mut work) = (Duration::ZERO, Duration::ZERO);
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
