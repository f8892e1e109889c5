//! Graphs that have some of the changes between two graphs, and lack the rest.
//!
//! The walk that finds the causes also says where each lies. A mixture is the new graph with some of those sites taken
//! from the old one, so what `drv diff` lists and what `drv bisect` tries cannot disagree.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::causes::{Pair, Part, Site, causes_and_pairs};
use super::inputs::{self, Group, Use};
use super::{Cause, Side};
use crate::derivation::{Action, Derivation, Graph, Input, Merge, PatchFile, Role, Step};
use crate::realise::run::Run;
use crate::store::{Result, Store};
use crate::tree::TreePath;

const OLD: usize = 0;
const NEW: usize = 1;

/// The differences between two graphs. Neither may lack a lock entry.
pub struct Difference<'a> {
    graphs: [&'a Graph; 2],
    pub runs: [Run; 2],
    pub causes: Vec<Cause>,
    /// Each suspect is some causes that share a site, and so can be tried only together.
    pub suspects: Vec<Vec<usize>>,
    pairs: BTreeSet<Pair>,
    /// For each side, this has the pair that a vertex was compared in.
    partners: [HashMap<usize, Pair>; 2],
}

pub struct Mixture {
    pub graph: Graph,
    pub targets: Vec<Step>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Node {
    Mixed(Pair),
    Copied { side: usize, index: usize },
}

/// A step of a mixture whose inputs are not in the graph yet.
struct Draft {
    derivation: Derivation,
    inputs: Vec<(Role, Node)>,
    patches: Vec<(PatchFile, Node)>,
    /// These paths of a local directory come from that other one.
    old_files: Option<(Derivation, Vec<TreePath>)>,
}

impl<'a> Difference<'a> {
    pub fn between(store: &Store, graphs: [&'a Graph; 2], targets: &[[Step; 2]]) -> Result<Self> {
        let runs = graphs.map(Run::not_started);
        let sides = [OLD, NEW].map(|side| Side { run: &runs[side], graph: Some(graphs[side]) });
        let targets: Vec<_> = targets.iter().map(|pair| pair.map(Step::index)).collect();
        let (mut causes, pairs) = causes_and_pairs(store, sides, &targets)?;
        causes.retain(|cause| cause.sites.iter().any(|site| site.part != Part::Nothing));
        let partners = [OLD, NEW].map(|side| pairs.iter().map(|&pair| (pair[side], pair)).collect());
        Ok(Self { graphs, runs, suspects: group_by_site(&causes), causes, pairs, partners })
    }

    /// Returns the old and the new step whose action a cause has changed.
    pub fn changed_actions(&self, cause: &Cause) -> Option<[&'a Derivation; 2]> {
        let site = cause.sites.iter().find(|site| site.part == Part::Action)?;
        let own = self.views(site.pair).map(|(own, _)| own);
        Some([OLD, NEW].map(|side| self.derivation(side, own[side])))
    }

    /// Returns the graph of these steps of the new graph, with only the changes of the suspects in `applied`.
    /// There is none if its steps would depend on each other in a circle.
    pub fn mixture(&self, targets: &[Step], applied: &[usize]) -> Option<Mixture> {
        let applied: HashSet<_> = applied.iter().collect();
        let left_out = self.suspects.iter().enumerate().filter(|(nth, _)| !applied.contains(nth));
        let sites = left_out.flat_map(|(_, causes)| causes).flat_map(|&cause| &self.causes[cause].sites);
        let mixer = Mixer { difference: self, reverted: sites.collect() };
        let targets: Vec<_> = targets.iter().map(|target| self.node(NEW, target.index())).collect();

        let mut graph = Graph::default();
        let mut steps = HashMap::new();
        let mut open = HashMap::new();
        let mut pending: Vec<_> = targets.iter().map(|&node| (node, false)).collect();
        while let Some((node, has_inputs)) = pending.pop() {
            if has_inputs {
                let draft: Draft = open.remove(&node)?;
                steps.insert(node, draft.add_to(&mut graph, &steps));
            } else if !steps.contains_key(&node) {
                let draft = mixer.draft(node)?;
                pending.push((node, true));
                let inputs =
                    draft.inputs.iter().map(|(_, input)| input).chain(draft.patches.iter().map(|(_, holder)| holder));
                pending.extend(inputs.map(|&input| (input, false)));
                if open.insert(node, draft).is_some() {
                    return None;
                }
            }
        }
        Some(Mixture { graph, targets: targets.iter().map(|node| steps[node]).collect() })
    }

    fn derivation(&self, side: usize, index: usize) -> &'a Derivation {
        &self.graphs[side][self.graphs[side].step(index)]
    }

    fn views(&self, pair: Pair) -> [(usize, Vec<Use<'_>>); 2] {
        inputs::of_pair(self.runs.each_ref().map(|run| &run.outline), pair)
    }

    /// A step that only one side has must still use the mixed form of its inputs, or a closure would hold two versions.
    fn node(&self, side: usize, index: usize) -> Node {
        self.partners[side].get(&index).map_or(Node::Copied { side, index }, |&pair| Node::Mixed(pair))
    }
}

fn group_by_site(causes: &[Cause]) -> Vec<Vec<usize>> {
    let mut causes_at = HashMap::<_, Vec<_>>::new();
    for (nth, cause) in causes.iter().enumerate() {
        cause.sites.iter().for_each(|site| causes_at.entry(site).or_default().push(nth));
    }
    let mut grouped = HashSet::new();
    let mut groups = Vec::new();
    for first in 0..causes.len() {
        let mut group = Vec::new();
        let mut pending = vec![first];
        while let Some(nth) = pending.pop() {
            if grouped.insert(nth) {
                group.push(nth);
                pending.extend(causes[nth].sites.iter().filter_map(|site| causes_at.remove(site)).flatten());
            }
        }
        groups.extend((!group.is_empty()).then_some(group));
    }
    groups
}

struct Mixer<'a> {
    difference: &'a Difference<'a>,
    /// These sites are taken from the old graph.
    reverted: HashSet<&'a Site>,
}

impl Mixer<'_> {
    fn side(&self, pair: Pair, part: Part) -> usize {
        if self.reverted.contains(&Site { pair, part }) { OLD } else { NEW }
    }

    fn draft(&self, node: Node) -> Option<Draft> {
        let difference = self.difference;
        let (side, index) = match node {
            Node::Mixed(pair) => return self.mix(pair),
            Node::Copied { side, index } => (side, index),
        };
        let derivation = difference.derivation(side, index).clone();
        let inputs =
            derivation.inputs.iter().map(|input| (input.role.clone(), difference.node(side, input.step.index())));
        Some(Draft { inputs: inputs.collect(), derivation, patches: Vec::new(), old_files: None })
    }

    fn mix(&self, pair: Pair) -> Option<Draft> {
        let [(old, old_uses), (new, new_uses)] = self.difference.views(pair);
        let both = [self.difference.derivation(OLD, old), self.difference.derivation(NEW, new)];
        let own_side = self.side(pair, Part::Action);
        let mut draft =
            Draft { derivation: both[own_side].clone(), inputs: Vec::new(), patches: Vec::new(), old_files: None };
        draft.derivation.has_simple_patches = false;
        let is_same_kind = both[OLD].action.kind() == both[NEW].action.kind();
        match both.map(|derivation| &derivation.action) {
            [Action::Build(_), Action::Build(_)] if is_same_kind => {
                draft.derivation.action = self.mix_build(pair, both)?
            }
            [Action::Local(old), Action::Local(new)] => {
                let changed = crate::tree::diff(&old.tree, &new.tree).into_iter().map(|change| change.path);
                let (reverted, kept): (Vec<_>, Vec<_>) =
                    changed.partition(|path| self.side(pair, Part::File(path.clone())) == OLD);
                if kept.is_empty() {
                    draft.derivation = both[OLD].clone();
                } else if !reverted.is_empty() {
                    draft.old_files = Some((both[OLD].clone(), reverted));
                }
            }
            _ => {}
        }
        for (group, uses) in inputs::grouped([old_uses, new_uses]) {
            let chosen = if is_same_kind || group == Group::Patch {
                self.mix_inputs(pair, group, &uses)
            } else {
                uses[own_side].iter().map(|used| (used, self.difference.node(own_side, used.index))).collect()
            };
            for (position, (used, node)) in chosen.into_iter().enumerate() {
                let role = match group {
                    Group::Patch => {
                        draft
                            .patches
                            .push((PatchFile { name: used.name.into(), path: TreePath::parse(used.path).ok()? }, node));
                        continue;
                    }
                    Group::Package => Role::Package(position),
                    Group::Many("file") => Role::File(position),
                    Group::Many("prefer") => Role::Prefer(position),
                    Group::One(role) | Group::Many(role) => Role::parse(role)?,
                };
                draft.inputs.push((role, node));
            }
        }
        Some(draft)
    }

    fn mix_build(&self, pair: Pair, both: [&Derivation; 2]) -> Option<Action> {
        let [old, new] = both.map(|derivation| derivation.shape(|_| Some(crate::tree::Hash([0; 32]))));
        let old = old?.attributes;
        let mut shape = new?;
        let is_reverted = |key: &String| self.side(pair, Part::Attribute(key.clone())) == OLD;
        shape.attributes.retain(|key, _| !is_reverted(key));
        shape.attributes.extend(old.into_iter().filter(|(key, _)| is_reverted(key)));
        shape.action(Some(&both[NEW].action))
    }

    /// Chooses the inputs of one group, in their order.
    fn mix_inputs<'u, 'o>(
        &self,
        pair: Pair,
        group: Group,
        [old, new]: &'u [Vec<Use<'o>>; 2],
    ) -> Vec<(&'u Use<'o>, Node)> {
        let matched = inputs::pair(old, new);
        let order = self.side(pair, group.order_part());
        let mut chosen = Vec::new();
        for &uses in &matched {
            let side = self.side(pair, group.input_part(uses));
            let Some(used) = uses[side] else { continue };
            let node = match uses {
                [Some(old), Some(new)] if self.difference.pairs.contains(&[old.index, new.index]) => {
                    Node::Mixed([old.index, new.index])
                }
                _ => self.difference.node(side, used.index),
            };
            // An input that the ordering side lacks goes after the one that it follows on its own side.
            let place = uses[order].map_or_else(
                || {
                    let earlier = matched.iter().filter_map(|other| other[side].zip(other[order]));
                    let last =
                        earlier.filter(|(own, _)| own.position < used.position).max_by_key(|(own, _)| own.position);
                    (last.map(|(_, ordering)| ordering.position), Some(used.position))
                },
                |ordering| (Some(ordering.position), None),
            );
            chosen.push((place, used, node));
        }
        chosen.sort_by_key(|(place, ..)| *place);
        chosen.into_iter().map(|(_, used, node)| (used, node)).collect()
    }
}

impl Draft {
    fn add_to(self, graph: &mut Graph, steps: &HashMap<Node, Step>) -> Step {
        let Self { mut derivation, inputs, patches, old_files } = self;
        derivation.inputs = inputs.into_iter().map(|(role, node)| Input { role, step: steps[&node] }).collect();
        let holders = patches
            .iter()
            .enumerate()
            .map(|(position, (_, node))| Input { role: Role::Patch(position), step: steps[node] });
        let holders: Vec<_> = holders.collect();
        let set = Action::Patches(patches.into_iter().map(|(file, _)| file).collect());
        if let Action::Patches(listed) = &derivation.action {
            // A copied set has its patches among its inputs already.
            if derivation.inputs.len() != listed.len() || !holders.is_empty() {
                derivation = Derivation { action: set, inputs: holders, ..derivation };
            }
            return graph.add(derivation);
        }
        if holders.is_empty() && old_files.is_none() {
            return graph.add(derivation);
        }
        let name = derivation.name.clone();
        let mut references: Vec<_> = derivation.inputs.extract_if(.., |input| input.role == Role::Runtime).collect();
        let mut base = graph.add(derivation);
        if let Some((old, paths)) = old_files {
            let old = graph.add(Derivation { inputs: Vec::new(), ..old });
            let own_references = if holders.is_empty() { std::mem::take(&mut references) } else { Vec::new() };
            let old_part = merged_part(graph, old, Merge { include: globs(&paths), ..Merge::default() });
            base = replace_paths(graph, base, &paths, old_part, own_references);
        }
        if holders.is_empty() {
            return base;
        }
        let set = graph.add(Derivation::new(format!("{name}/patches"), set, holders));
        references.extend([Input { role: Role::Base, step: base }, Input { role: Role::Patches, step: set }]);
        graph.add(Derivation::new(name.trim_end_matches("/tree"), Action::Patch, references))
    }
}

fn globs(paths: &[TreePath]) -> BTreeSet<String> {
    paths.iter().map(|path| globset::escape(&path.to_string()).replace('\\', "\\\\")).collect()
}

fn merged_part(graph: &mut Graph, tree: Step, merge: Merge) -> Step {
    let part = Derivation::new(
        format!("{}/part", graph[tree].name),
        Action::Merge(merge),
        vec![Input { role: Role::From, step: tree }],
    );
    graph.add(Derivation { internal: true, ..part })
}

/// Adds a step that is the tree `base` without `paths`, and with all of the tree `replacement`.
pub fn replace_paths(
    graph: &mut Graph,
    base: Step,
    paths: &[TreePath],
    replacement: Step,
    references: Vec<Input>,
) -> Step {
    let rest = merged_part(graph, base, Merge { exclude: globs(paths), ..Merge::default() });
    let parts = [rest, replacement].map(|step| Input { role: Role::From, step });
    let name = graph[base].name.clone();
    graph.add(Derivation::new(name, Action::Merge(Merge::default()), parts.into_iter().chain(references).collect()))
}
