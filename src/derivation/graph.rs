//! Derivations in an order where each follows its inputs, so that a cycle cannot be represented.

use std::collections::HashSet;
use std::ops::Index;

use super::{Derivation, Role};
use crate::tree::Hash;

/// A derivation's place in its graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Step(u32);

impl Step {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Debug, Default)]
pub struct Graph {
    /// The project that the recipes belong to. It lets two projects use one name in one store, and is never hashed.
    pub project: String,
    derivations: Vec<Derivation>,
    ids: Vec<Option<Hash>>,
}

impl Graph {
    pub fn add(&mut self, derivation: Derivation) -> Step {
        let step = Step(self.derivations.len() as u32);
        self.ids.push(derivation.shape(|input| self.id(input)).map(|shape| shape.id()));
        self.derivations.push(derivation);
        step
    }

    /// Returns the step's id, or `None` while a lock entry that it depends on is missing.
    pub fn id(&self, step: Step) -> Option<Hash> {
        self.ids[step.index()]
    }

    /// Says whether a step is only a means to others, so that listings for people leave it out. Those are the internal
    /// steps, and the parts of a source or a manifest that have no description, such as `NAME/archive` and `pins/zlib`.
    pub fn is_intermediate(&self, step: Step) -> bool {
        let Derivation { name, action, about, internal, .. } = &self[step];
        let is_product = matches!(action.kind(), "build" | "merge" | "toolchain" | "test");
        *internal || (name.contains('/') && about.description.is_none() && !is_product)
    }

    pub fn find(&self, name: &str) -> Option<Step> {
        self.steps().find(|&step| self[step].name == name)
    }

    /// Returns the step at `index`, which must be in the graph.
    pub fn step(&self, index: usize) -> Step {
        assert!(index < self.derivations.len());
        Step(index as u32)
    }

    /// Returns every step, inputs first.
    pub fn steps(&self) -> impl DoubleEndedIterator<Item = Step> + ExactSizeIterator + use<> {
        (0..self.derivations.len() as u32).map(Step)
    }

    /// Returns `targets` and every step that they reach through the roles that `follow` accepts, inputs first.
    pub fn reach(&self, targets: &[Step], follow: impl Fn(&Role) -> bool) -> Vec<Step> {
        let mut reached = vec![false; self.derivations.len()];
        for target in targets {
            reached[target.index()] = true;
        }
        for step in self.steps().rev() {
            if reached[step.index()] {
                for input in self[step].inputs_as(&follow) {
                    reached[input.index()] = true;
                }
            }
        }
        self.steps().filter(|step| reached[step.index()]).collect()
    }

    /// Returns the steps that `from` reaches, in no particular order. The search stops at steps that `enter` refuses.
    /// Unlike [`Self::reach`], it takes time only for the steps that it visits.
    pub fn explore(
        &self,
        from: Step,
        follow: impl Fn(&Role) -> bool,
        mut enter: impl FnMut(Step) -> bool,
    ) -> Vec<Step> {
        let mut pending = vec![from];
        let mut seen = HashSet::new();
        let mut entered = Vec::new();
        while let Some(step) = pending.pop() {
            if seen.insert(step) && enter(step) {
                entered.push(step);
                pending.extend(self[step].inputs_as(&follow));
            }
        }
        entered
    }
}

impl Index<Step> for Graph {
    type Output = Derivation;

    fn index(&self, step: Step) -> &Derivation {
        &self.derivations[step.index()]
    }
}
