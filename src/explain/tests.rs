//! A change of id never goes unexplained.

use proptest::prelude::*;

use super::{Side, causes};
use crate::derivation::{Action, Build, Derivation, Download, Graph, Input, Merge, PatchFile, Pin, Role, Unpack};
use crate::realise::run::Run;
use crate::store::Store;
use crate::tree::TreePath;

/// Makes four leaves and six steps above them. Each step is decided by its own six of the `choices`.
fn graph(choices: &[u8]) -> Graph {
    let mut graph = Graph::default();
    for (nth, choices) in choices.chunks(6).enumerate() {
        let word = |choice: usize| format!("w{}", choices[choice] % 3);
        let picked = (0..nth).filter(|_| nth >= 4).zip(&choices[3..]).map(|(_, &choice)| usize::from(choice) % nth);
        let steps: Vec<_> = picked.filter_map(|index| graph.steps().nth(index)).collect();
        let patch = |n: usize| PatchFile { name: format!("{}{n}", word(1)), path: TreePath::parse(word(2)).unwrap() };
        let (action, role): (_, fn(usize) -> Role) = match if nth < 4 { 0 } else { 1 + choices[0] % 7 } {
            0 => {
                let pin = Pin::parse(Some(&format!("{:064}", choices[1] % 3)), None).unwrap();
                (Action::Fetch { pin, download: Download::default() }, Role::File)
            }
            1 => (Action::Patches((0..steps.len()).map(patch).collect()), Role::Patch),
            2 => (Action::Patch, |n| [Role::Base, Role::Patches, Role::Runtime][n].clone()),
            3 => (Action::Unpack(Unpack::default()), |n| if n == 0 { Role::Archive } else { Role::Runtime }),
            4 => (Action::Toolchain, Role::Package),
            5 => (Action::Merge(Merge::default()), Role::Prefer),
            6 => (Action::Merge(Merge { include: [word(1)].into(), ..Merge::default() }), |_| Role::From),
            _ => {
                let build = Build { script: word(1), env: [(word(2), word(0))].into(), ..Build::default() };
                (Action::Build(build.into()), |n| if n == 0 { Role::Toolchain } else { Role::Dep })
            }
        };
        let inputs = steps.into_iter().enumerate().map(|(n, step)| Input { role: role(n), step }).collect();
        graph.add(Derivation::new(format!("s{nth}"), action, inputs));
    }
    graph
}

#[test]
fn there_is_a_cause_exactly_when_the_id_differs() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(dir.path()).unwrap();
    proptest!(|(graphs in two_graphs())| check_causes(&store, &graphs));
}

fn two_graphs() -> impl Strategy<Value = [Graph; 2]> {
    let edits = prop::collection::vec((0..60usize, any::<u8>()), 1..4);
    (prop::collection::vec(any::<u8>(), 60), edits).prop_map(|(choices, edits)| {
        let mut edited = choices.clone();
        for (at, choice) in edits {
            edited[at] = choice;
        }
        [graph(&choices), graph(&edited)]
    })
}

fn check_causes(store: &Store, graphs: &[Graph; 2]) {
    let runs = graphs.each_ref().map(Run::not_started);
    for (index, (old, new)) in runs[0].outline.vertices.iter().zip(&runs[1].outline.vertices).enumerate() {
        let found = causes(store, runs.each_ref().map(Side::past), &[[index, index]]).unwrap();
        assert_eq!(found.is_empty(), old.id == new.id, "{old:#?}\n{new:#?}");
    }
}
