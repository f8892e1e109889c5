//! Binary search in a history that may have merges, and in which some items cannot be judged.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Good,
    Bad,
    Skip,
}

/// Returns the parents of `count` items that follow each other.
pub fn chain(count: usize) -> Vec<Vec<usize>> {
    (0..count).map(|item| Vec::from_iter(item.checked_sub(1))).collect()
}

/// Finds a bad item whose parents are all good. Each item follows its `parents`, and the last one is known to be bad.
///
/// If skipped items hide the answer, it returns all that it could be. The last of those is bad.
pub fn first_bad<E>(
    parents: &[Vec<usize>],
    mut judge: impl FnMut(usize) -> Result<Verdict, E>,
) -> Result<Vec<usize>, E> {
    let Some(mut bad) = parents.len().checked_sub(1) else { return Ok(Vec::new()) };
    let mut is_candidate = vec![true; parents.len()];
    let mut skipped = Vec::new();
    loop {
        let candidates = ancestors(parents, &is_candidate, bad);
        is_candidate.fill(false);
        candidates.iter().for_each(|&item| is_candidate[item] = true);
        skipped.retain(|&item| is_candidate[item]);
        let weights = weights(parents, &is_candidate);
        // The best item halves the candidates. It also keeps away from skipped ones, since those come in runs.
        let worth = |item: usize| {
            let distances = skipped.iter().map(|&other: &usize| weights[item].abs_diff(weights[other]));
            distances.fold(weights[item].min(candidates.len() - weights[item]), usize::min)
        };
        let untried = candidates.iter().copied().filter(|item| *item != bad && !skipped.contains(item));
        let Some(next) = untried.max_by_key(|&item| worth(item)) else { return Ok(candidates) };
        match judge(next)? {
            Verdict::Bad => bad = next,
            Verdict::Good => {
                ancestors(parents, &is_candidate, next).into_iter().for_each(|item| is_candidate[item] = false)
            }
            Verdict::Skip => skipped.push(next),
        }
    }
}

/// Returns an item and its ancestors among the candidates, in order.
fn ancestors(parents: &[Vec<usize>], is_candidate: &[bool], item: usize) -> Vec<usize> {
    let mut is_reached = vec![false; item + 1];
    is_reached[item] = true;
    for child in (0..=item).rev() {
        if is_reached[child] {
            parents[child].iter().for_each(|&parent| is_reached[parent] = is_candidate[parent]);
        }
    }
    (0..=item).filter(|&other| is_reached[other]).collect()
}

/// Counts, for each candidate, the candidates that a good verdict on it would clear.
fn weights(parents: &[Vec<usize>], is_candidate: &[bool]) -> Vec<usize> {
    let mut weights = vec![0; parents.len()];
    for item in (0..parents.len()).filter(|&item| is_candidate[item]) {
        weights[item] = match parents[item][..] {
            [] => 1,
            [only] => weights[only] + 1,
            _ => ancestors(parents, is_candidate, item).len(),
        };
    }
    weights
}

/// Finds suspects that are bad together, and of which none can be left out. All `count` together are known to be bad.
pub fn smallest_bad_set<E>(count: usize, mut is_bad: impl FnMut(&[usize]) -> Result<bool, E>) -> Result<Vec<usize>, E> {
    let mut needed = Vec::new();
    // The needed suspects are bad together with the first `rest`.
    let mut rest = count;
    while rest > 0 && (needed.is_empty() || !is_bad(&needed)?) {
        let found = first_bad(&chain(rest), |last| {
            Ok(if is_bad(&Vec::from_iter((0..=last).chain(needed.iter().copied())))? {
                Verdict::Bad
            } else {
                Verdict::Good
            })
        })?;
        rest = found[0];
        needed.insert(0, rest);
    }
    // A suspect may have been needed only so that another, which is left out now, could be built.
    for suspect in needed.clone().into_iter().skip(1) {
        let others: Vec<_> = needed.iter().copied().filter(|&other| other != suspect).collect();
        if is_bad(&others)? {
            needed = others;
        }
    }
    Ok(needed)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn search(count: usize, verdict: impl Fn(usize) -> Verdict) -> (Vec<usize>, usize) {
        let mut steps = 0;
        let judge = |item| {
            steps += 1;
            Ok::<_, ()>(verdict(item))
        };
        (first_bad(&chain(count), judge).unwrap(), steps)
    }

    #[test]
    fn a_chain_of_32_takes_five_steps() {
        for culprit in 0..32 {
            assert_eq!(
                search(32, |item| if item >= culprit { Verdict::Bad } else { Verdict::Good }),
                (vec![culprit], 5)
            );
        }
    }

    #[test]
    fn a_run_of_skips_is_stepped_over_and_is_named_if_it_hides_the_answer() {
        let verdict = |culprit| {
            move |item| match item {
                300..700 => Verdict::Skip,
                _ if item >= culprit => Verdict::Bad,
                _ => Verdict::Good,
            }
        };
        let (found, steps) = search(1000, verdict(900));
        assert!(found == [900] && steps < 15, "{found:?} in {steps}");
        assert_eq!(search(1000, verdict(500)).0, Vec::from_iter(300..=700));
    }

    #[test]
    fn every_set_of_suspects_that_is_bad_together_is_found() {
        for bits in 1..64 {
            let culprits: Vec<_> = (0..6).filter(|suspect| bits >> suspect & 1 == 1).collect();
            let is_bad = |applied: &[usize]| Ok::<_, ()>(culprits.iter().all(|culprit| applied.contains(culprit)));
            assert_eq!(smallest_bad_set(6, is_bad).unwrap(), culprits);
        }
    }
}
