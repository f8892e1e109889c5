//! A graph as plain data, which can be kept and compared with a later one.

use std::collections::VecDeque;
use std::path::PathBuf;

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use crate::derivation::{Action, Graph, Shape, Step, Value};
use crate::tree::Hash;

/// Vertices lie at their steps' indices, so each follows its inputs.
#[derive(Debug, Serialize, Deserialize)]
pub struct Outline {
    pub project: String,
    pub vertices: Vec<Vertex>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Vertex {
    pub name: String,
    pub kind: String,
    pub origin: String,
    pub internal: bool,
    pub id: Option<Hash>,
    /// The shape is kept without its inputs. It is `None` if the step's own lock entry is missing.
    pub shape: Option<Shape>,
    /// Each input has its role and its vertex.
    pub inputs: Vec<(String, usize)>,
    /// People know a pin by its version, or else by its file's name. A URL is never kept, because it may hold a secret.
    pub release: Option<String>,
    /// A local file or directory was read from this path.
    place: Option<BString>,
}

impl Outline {
    pub fn of(graph: &Graph) -> Self {
        Self { project: graph.project.clone(), vertices: graph.steps().map(|step| Vertex::of(graph, step)).collect() }
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.vertices.iter().position(|vertex| vertex.name == name)
    }

    /// Finds the shortest paths to `targets` from all that they need.
    pub fn paths_to(&self, targets: &[usize]) -> Paths {
        let mut next = vec![None; self.vertices.len()];
        let mut pending = VecDeque::from(targets.to_vec());
        for &target in targets {
            next[target] = Some(target);
        }
        while let Some(user) = pending.pop_front() {
            for &(_, input) in &self.vertices[user].inputs {
                if next[input].is_none() {
                    next[input] = Some(user);
                    pending.push_back(input);
                }
            }
        }
        Paths(next)
    }

    /// Returns each vertex's distinct inputs. An input that is not `shown` is replaced by its own inputs.
    pub fn edges(&self, shown: impl Fn(usize) -> bool) -> Vec<Vec<usize>> {
        let mut edges: Vec<Vec<usize>> = Vec::with_capacity(self.vertices.len());
        for vertex in &self.vertices {
            let mut inputs = Vec::new();
            for &(_, input) in &vertex.inputs {
                if shown(input) { inputs.push(input) } else { inputs.extend(&edges[input]) }
            }
            inputs.sort_unstable();
            inputs.dedup();
            edges.push(inputs);
        }
        edges
    }
}

/// Each vertex has the next vertex on its path to a target. A target leads to itself.
pub struct Paths(Vec<Option<usize>>);

impl Paths {
    pub fn reaches(&self, vertex: usize) -> bool {
        self.0[vertex].is_some()
    }

    /// Returns the path from `start` to a target, including both. It is empty if no target needs `start`.
    pub fn from(&self, start: usize) -> Vec<usize> {
        let first = self.0[start].map(|_| start);
        std::iter::successors(first, |&at| self.0[at].filter(|&next| next != at)).collect()
    }
}

impl Vertex {
    fn of(graph: &Graph, step: Step) -> Self {
        let derivation = &graph[step];
        // The inputs are kept as edges, so any hash will do for them here.
        let shape = derivation.shape(|_| Some(Hash([0; 32]))).map(|shape| Shape { inputs: Vec::new(), ..shape });
        let (file_name, place) = match &derivation.action {
            Action::Fetch { download, .. } | Action::FetchTree { download, .. } => (Some(&download.file_name), None),
            Action::Local(local) => (None, Some(local.path.as_os_str().as_encoded_bytes().into())),
            _ => (None, None),
        };
        Self {
            name: derivation.name.clone(),
            kind: derivation.action.kind().into(),
            origin: derivation.origin.clone(),
            internal: derivation.internal,
            id: graph.id(step),
            shape,
            inputs: derivation.inputs.iter().map(|input| (input.role.to_string(), input.step.index())).collect(),
            release: derivation.about.version.as_ref().or(file_name).cloned(),
            place,
        }
    }

    pub fn place(&self) -> Option<PathBuf> {
        Some(self.place.as_ref()?.to_path_lossy().into())
    }

    pub fn input(&self, role: &str) -> Option<usize> {
        self.inputs.iter().find(|(other, _)| other == role).map(|&(_, input)| input)
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        if let Value::Text(text) = self.shape.as_ref()?.attributes.get(key)? { Some(text) } else { None }
    }

    pub fn list(&self, key: &str) -> &[String] {
        let value = self.shape.as_ref().and_then(|shape| shape.attributes.get(key));
        if let Some(Value::List(list)) = value { list } else { &[] }
    }

    pub fn tree_hash(&self) -> Option<Hash> {
        self.text("tree_hash")?.parse().ok()
    }
}
