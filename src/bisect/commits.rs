//! The search over the commits between two pins of a repository, and then over those of a submodule.

use super::search::{chain, first_bad};
use super::{Result, Search, Verdict};
use crate::derivation::{Action, Derivation, Git, Graph, Input, Role, Step};
use crate::explain::{Mixture, replace_paths};
use crate::fetch::Commit;
use crate::tree::TreePath;

/// A commit that was found, in the source itself or in one of its submodules.
pub struct Culprit {
    /// This is the submodule's path. It is the root for the source itself.
    pub path: TreePath,
    pub hash: String,
    pub subject: String,
}

#[derive(Default)]
pub struct Commits {
    /// The first is a commit of the source. Each later one is in a submodule that the one before it moved.
    pub culprits: Vec<Culprit>,
    /// The first bad commit is one of these, and skipped ones hide which.
    pub candidates: Vec<String>,
    /// This commit is bad, and the good pin has it too. So the fault was mended on the good pin's side.
    pub bad_base: Option<String>,
}

/// A source's files: a commit at the root, and then commits in place of submodules.
type Layers = Vec<(TreePath, Git)>;

/// Returns the commit that a step is, or is an archive of.
pub fn commit_of(derivation: &Derivation) -> Option<&Git> {
    if let Action::Git(git) = &derivation.action { Some(git) } else { derivation.about.commit.as_ref() }
}

impl Search<'_> {
    /// Searches the commits from `good` to `pin`, with the suspects in `applied`, of which one has moved that pin.
    pub(super) fn commits(&mut self, applied: &[usize], good: &Git, pin: &Git) -> Result<Commits> {
        let session = self.judge.session;
        let mut found = Commits::default();
        let mut outer = Layers::new();
        let mut next = Some((TreePath::default(), good.rev.clone(), pin.clone()));
        while let Some((path, good, bad)) = next.take() {
            let history = session.phase("fetching the history", |watch| session.fetcher.history(&good, &bad, watch))?;
            let at = |rev: &str| Git { rev: rev.into(), ..bad.clone() };
            let judge = |search: &mut Self, rev: &str| {
                let what =
                    if path.is_root() { format!("commit {rev:.12}") } else { format!("commit {rev:.12} of `{path}`") };
                search.judge_files(applied, pin, &[&outer[..], &[(path.clone(), at(rev))]].concat(), what)
            };
            for base in &history.merge_bases {
                if judge(self, base)? == Verdict::Bad {
                    return Ok(Commits { bad_base: Some(base.clone()), ..found });
                }
            }
            let first = first_bad(&history.parents(), |nth| judge(self, &history.commits[nth].hash))?;
            let [only] = first[..] else {
                return Ok(Commits {
                    candidates: first.iter().map(|&nth| history.commits[nth].hash.clone()).collect(),
                    ..found
                });
            };
            let Commit { hash, subject, parents } = &history.commits[only];
            found.culprits.push(Culprit { path: path.clone(), hash: hash.clone(), subject: subject.clone() });
            outer.push((path.clone(), at(hash)));
            if let Some(parent) = parents.first() {
                next = self.guilty_submodule(applied, pin, &mut outer, &at(parent))?;
            }
        }
        Ok(found)
    }

    /// Finds out whether the last of `layers` is bad only because it moved a submodule, which its `parent` has as it was.
    /// If so, it returns that submodule's path, its good commit and its bad one, and adds layers that hold the others.
    fn guilty_submodule(
        &mut self,
        applied: &[usize],
        pin: &Git,
        layers: &mut Layers,
        parent: &Git,
    ) -> Result<Option<(TreePath, String, Git)>> {
        let session = self.judge.session;
        let Some((at, commit)) = layers.last().cloned() else { return Ok(None) };
        let before = session.fetcher.submodules(parent, session.watch)?;
        let mut moved = Vec::new();
        for (path, new) in session.fetcher.submodules(&commit, session.watch)? {
            let old = before.iter().find(|(other, old)| *other == path && old.rev != new.rev);
            moved.extend(old.map(|(_, old)| (at.names().chain(path.names()).collect::<TreePath>(), old.clone(), new)));
        }
        let held_back = |from: usize| moved[from..].iter().map(|(path, old, _)| (path.clone(), old.clone()));
        // The item `count` has that many of the submodules moved.
        let first = first_bad(&chain(moved.len() + 1), |count| {
            let what = format!("commit {:.12} with `{}` as it was", commit.rev, moved[count].0);
            self.judge_files(applied, pin, &Vec::from_iter(layers.iter().cloned().chain(held_back(count))), what)
        })?;
        let [count @ (1..)] = first[..] else { return Ok(None) };
        layers.extend(held_back(count));
        let (path, old, new) = moved[count - 1].clone();
        Ok(Some((path, old.rev, new)))
    }

    fn judge_files(
        &mut self,
        applied: &[usize],
        pin: &Git,
        layers: &[(TreePath, Git)],
        what: String,
    ) -> Result<Verdict> {
        let mixture = self.difference.mixture(&self.targets, applied).map(|mixture| with_files(&mixture, pin, layers));
        let is_patched = |name: &String, graph: &Graph| {
            graph.find(name).is_some_and(|step| matches!(graph[step].action, Action::Patch))
        };
        let graph = self.bad_graph;
        let trial = self.judge.trial(mixture, what)?;
        // A patch that was made for one end need not fit the commits in between.
        let is_only_unpatchable = !trial.failed.is_empty()
            && trial.failed.iter().all(|name| is_patched(name, graph) && !self.symptoms.contains(name));
        Ok(if is_only_unpatchable { Verdict::Skip } else { trial.verdict })
    }
}

/// Copies a mixture, with `layers` in place of the tree that `pin` gives.
fn with_files(mixture: &Mixture, pin: &Git, layers: &[(TreePath, Git)]) -> Mixture {
    let mut graph = Graph::default();
    let mut steps = Vec::<Step>::new();
    for step in mixture.graph.steps() {
        let mut derivation = mixture.graph[step].clone();
        derivation.inputs.iter_mut().for_each(|input| input.step = steps[input.step.index()]);
        let is_pinned_tree =
            matches!(derivation.action, Action::Git(_) | Action::Unpack(_)) && commit_of(&derivation) == Some(pin);
        steps.push(if is_pinned_tree { add_layers(&mut graph, derivation, layers) } else { graph.add(derivation) });
    }
    Mixture { graph, targets: mixture.targets.iter().map(|target| steps[target.index()]).collect() }
}

fn add_layers(graph: &mut Graph, mut source: Derivation, layers: &[(TreePath, Git)]) -> Step {
    source.inputs.retain(|input| input.role == Role::Runtime);
    let references = |is_last: bool| if is_last { source.inputs.clone() } else { Vec::new() };
    let root = Derivation {
        action: Action::Git(layers[0].1.clone()),
        inputs: references(layers.len() == 1),
        ..source.clone()
    };
    let mut tree = graph.add(root);
    for (position, (path, git)) in layers.iter().enumerate().skip(1) {
        let name = format!("{}/{path}", source.name);
        let step = graph.add(Derivation::new(&name, Action::Git(git.clone()), Vec::new()));
        let placed = graph.add(Derivation::new(
            name,
            Action::Files(vec![path.clone()]),
            vec![Input { role: Role::File(0), step }],
        ));
        tree = replace_paths(graph, tree, std::slice::from_ref(path), placed, references(position + 1 == layers.len()));
    }
    tree
}
