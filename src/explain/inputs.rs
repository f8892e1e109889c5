//! A step's inputs as its recipe's author sees them, and which old one each new one stands for.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::Hash;

use super::Kind;
use super::causes::{Pair, Part};
use crate::realise::run::{Outline, Vertex};

/// A group holds the inputs that may take each other's place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Group<'a> {
    Patch,
    Package,
    /// Only one input has this role.
    One(&'a str),
    /// Several inputs have this role, apart from its position.
    Many(&'a str),
}

impl<'a> Group<'a> {
    fn of(role: &'a str) -> Self {
        match role.split('.').next().unwrap_or(role) {
            "patch" => Self::Patch,
            "package" => Self::Package,
            list @ ("deps" | "runtime" | "from" | "prefer" | "file") => Self::Many(list),
            _ => Self::One(role),
        }
    }

    pub fn is_ordered(self) -> bool {
        !matches!(self, Self::Many("deps" | "runtime" | "from"))
    }

    /// Returns the site of a change to one input. The action lists the paths of files by position, so they go with it.
    pub fn input_part(self, uses: [Option<&Use>; 2]) -> Part {
        match self {
            Self::Many("file") => Part::Action,
            _ => Part::Input((
                self.kind_and_name().1.into(),
                uses.map(|used| used.map(|used| (used.index, used.position))),
            )),
        }
    }

    pub fn order_part(self) -> Part {
        if self == Self::Many("file") { Part::Action } else { Part::Order(self.kind_and_name().1.into()) }
    }

    pub fn kind_and_name(self) -> (Kind, &'a str) {
        match self {
            Self::Patch => (Kind::Patch, "patches"),
            Self::Package => (Kind::Package, "packages"),
            Self::One(role @ "toolchain") => (Kind::Toolchain, role),
            Self::One(role) | Self::Many(role) => (Kind::Input, role),
        }
    }
}

/// An input of a pair of steps is known by its group's name, and by its vertex and position on each side.
pub type InputKey = (String, [Option<(usize, usize)>; 2]);

pub struct Use<'a> {
    pub group: Group<'a>,
    pub position: usize,
    /// The input keeps this name when it changes: a patch's file name, a package's name, or else the derivation's.
    pub name: &'a str,
    /// A patch lies at this path in its vertex.
    pub path: &'a str,
    pub index: usize,
    pub vertex: &'a Vertex,
}

/// Returns the names of the vertices that are a patch or a series, and not just a tree that holds one.
pub fn patches(outline: &Outline) -> HashMap<usize, &str> {
    let uses = (0..outline.vertices.len()).flat_map(|user| direct(outline, user));
    uses.filter(|used| matches!(used.path, "." | "series")).map(|used| (used.index, used.name)).collect()
}

/// Returns, for each step of a pair, the vertex that holds its attributes, and its inputs.
pub fn of_pair(outlines: [&Outline; 2], pair: Pair) -> [(usize, Vec<Use<'_>>); 2] {
    let [old, new] = [0, 1].map(|side| &outlines[side].vertices[pair[side]].kind);
    let view = if old == new { of } else { of_source };
    [0, 1].map(|side| view(outlines[side], pair[side]))
}

pub fn grouped(uses: [Vec<Use<'_>>; 2]) -> BTreeMap<Group<'_>, [Vec<Use<'_>>; 2]> {
    let mut groups = BTreeMap::<_, [Vec<_>; 2]>::new();
    for (side, uses) in uses.into_iter().enumerate() {
        for used in uses {
            groups.entry(used.group).or_default()[side].push(used);
        }
    }
    groups
}

fn of(outline: &Outline, index: usize) -> (usize, Vec<Use<'_>>) {
    (index, direct(outline, index).collect())
}

/// Works like [`of`], but takes the three steps of a patched source as one. A source without patches is one step, so
/// adding the first patch is then reported as an added patch, and not as a change of kind.
fn of_source(outline: &Outline, index: usize) -> (usize, Vec<Use<'_>>) {
    let top = &outline.vertices[index];
    let parts = top.input("base").zip(top.input("patches"));
    let Some((base, set)) = parts.filter(|&(_, set)| outline.vertices[set].kind == "patches") else {
        return of(outline, index);
    };
    let own = direct(outline, index).filter(|used| !matches!(used.group, Group::One("base" | "patches")));
    (base, own.chain(direct(outline, base)).chain(direct(outline, set)).collect())
}

fn direct(outline: &Outline, user: usize) -> impl Iterator<Item = Use<'_>> {
    let user = &outline.vertices[user];
    user.inputs.iter().enumerate().map(|(position, (role, index))| {
        let group = Group::of(role);
        let vertex = &outline.vertices[*index];
        let listed = |key| user.list(key).get(position).map_or("", String::as_str);
        let (name, path) = match group {
            Group::Patch => (listed("names"), listed("paths")),
            // Debian calls the file `NAME_VERSION_ARCH.deb`.
            Group::Package => (vertex.name.split('_').next().unwrap_or_default(), ""),
            _ => (&*vertex.name, ""),
        };
        Use { group, position, name, path, index: *index, vertex }
    })
}

/// Pairs each new input of a group with its old version, if it has one. The removed inputs follow.
pub fn pair<'u, 'a>(old: &'u [Use<'a>], new: &'u [Use<'a>]) -> Vec<[Option<&'u Use<'a>>; 2]> {
    let mut left = old.iter().collect();
    let mut pairs = new.iter().map(|used| [None, Some(used)]).collect::<Vec<_>>();
    pair_by(&mut left, &mut pairs, |used| Some(used.name));
    pair_by(&mut left, &mut pairs, |used| used.vertex.id.map(|id| (id, used.path)));
    pair_by(&mut left, &mut pairs, |used| matches!(used.group, Group::One(_)).then_some(()));
    // Naming an input twice in a set changes nothing.
    let repeats = |used: &Use, others: &[Use]| {
        !used.group.is_ordered() && used.vertex.id.is_some() && others.iter().any(|u| u.vertex.id == used.vertex.id)
    };
    pairs.retain(|pair| !matches!(pair, [None, Some(added)] if repeats(added, old)));
    pairs.extend(left.into_iter().filter(|gone| !repeats(gone, new)).map(|gone| [Some(gone), None]));
    pairs
}

fn pair_by<'u, 'a, K: Eq + Hash>(
    left: &mut Vec<&'u Use<'a>>,
    pairs: &mut [[Option<&'u Use<'a>>; 2]],
    key: impl Fn(&Use<'a>) -> Option<K>,
) {
    let mut waiting = HashMap::<_, VecDeque<_>>::new();
    for used in left.drain(..) {
        waiting.entry(key(used)).or_default().push_back(used);
    }
    for [old, new] in pairs.iter_mut().filter(|[old, _]| old.is_none()) {
        *old = new.and_then(&key).and_then(|key| waiting.get_mut(&Some(key))?.pop_front());
    }
    left.extend(waiting.into_values().flatten());
    left.sort_by_key(|used| used.position);
}

/// Returns the old and the new order of the inputs that both sides have, if those differ.
pub fn reordered<'a>(pairs: &[[Option<&Use<'a>>; 2]]) -> Option<[Vec<&'a str>; 2]> {
    let new: Vec<_> = pairs.iter().filter_map(|[old, new]| Some(((*old)?.position, (*new)?.name))).collect();
    let mut old = new.clone();
    old.sort_unstable();
    (old != new).then(|| [old, new].map(|order| order.into_iter().map(|(_, name)| name).collect()))
}
