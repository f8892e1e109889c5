//! The root causes of a change of id: two outlines are walked side by side, down the inputs whose ids differ.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};

use serde::Serialize;

use super::inputs::{self, Group, InputKey, Use};
use super::{Side, lines};
use crate::derivation::Value;
use crate::realise::run::Vertex;
use crate::store::{Result, Store};
use crate::tree::{self, Node, TreePath};

/// These attributes pin a download. The best known come first.
const PINS: [&str; 5] = ["sha256", "sha512", "rev", "digest", "tree_hash"];
/// This many changed local files are read for a diff of their lines. The rest are described from listings.
const MAX_READ: usize = 50;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Pin,
    Patch,
    Parameter,
    Env,
    Script,
    Toolchain,
    Package,
    Input,
    Attribute,
    /// A lock entry is missing, so what it will hold is not known.
    Lock,
    /// The same derivation gave another object from the same inputs.
    Result,
    File,
}

/// What was added has no `old`, and what was removed no `new`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Change {
    pub kind: Kind,
    /// This names the variable, file or package. It is empty if the kind says enough.
    pub what: String,
    pub old: Option<String>,
    pub new: Option<String>,
    /// These hunks of a unified diff are shown in place of `old` and `new`.
    pub lines: Option<String>,
}

impl Change {
    fn new(kind: Kind, what: impl Into<String>, [old, new]: [Option<impl Into<String>>; 2]) -> Self {
        Self { kind, what: what.into(), old: old.map(Into::into), new: new.map(Into::into), lines: None }
    }
}

/// A cause is one change, with the vertices of the new outline that have it. A parameter or a template reaches many.
#[derive(Clone, Debug)]
pub struct Cause {
    pub change: Change,
    pub vertices: Vec<usize>,
    pub sites: Vec<Site>,
}

/// A vertex of the old outline, and the vertex of the new one that stands for it.
pub type Pair = [usize; 2];

/// A site is the part of a pair of steps that a change lies in. A mixture takes each site from one side or the other.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Site {
    pub pair: Pair,
    pub part: Part,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Part {
    /// The action is taken as a whole, with the inputs that it lists by position.
    Action,
    /// This attribute of a build.
    Attribute(String),
    File(TreePath),
    Input(InputKey),
    /// The order of the inputs in this group.
    Order(String),
    /// The change is in drv and not in the recipes, so there is nothing to take.
    Nothing,
}

/// Returns what differs between the old and the new vertex of each pair, and in all that they need.
pub fn causes(store: &Store, sides: [Side; 2], pairs: &[[usize; 2]]) -> Result<Vec<Cause>> {
    Ok(causes_and_pairs(store, sides, pairs)?.0)
}

/// Also returns every pair of vertices that was compared.
pub fn causes_and_pairs(store: &Store, sides: [Side; 2], pairs: &[Pair]) -> Result<(Vec<Cause>, BTreeSet<Pair>)> {
    let mut walk = Walk {
        store,
        sides,
        patches: inputs::patches(sides[1].outline()),
        pending: VecDeque::new(),
        seen: BTreeSet::new(),
        current: [0, 0],
        found: Vec::new(),
        read: 0,
    };
    for &pair in pairs {
        walk.enter(pair);
    }
    while let Some(pair) = walk.pending.pop_front() {
        walk.current = pair;
        walk.compare(pair)?;
    }
    let mut causes = Vec::<Cause>::new();
    let mut places = HashMap::<_, usize>::new();
    let mut listed = HashSet::new();
    for (change, vertex, site) in walk.found {
        let place = *places.entry(change).or_insert_with_key(|change| {
            causes.push(Cause { change: change.clone(), vertices: Vec::new(), sites: Vec::new() });
            causes.len() - 1
        });
        causes[place].sites.push(site);
        if listed.insert((place, vertex)) {
            causes[place].vertices.push(vertex);
        }
    }
    causes.sort_by_key(|cause| cause.change.kind);
    Ok((causes, walk.seen))
}

struct Walk<'a> {
    store: &'a Store,
    sides: [Side<'a>; 2],
    patches: HashMap<usize, &'a str>,
    pending: VecDeque<[usize; 2]>,
    seen: BTreeSet<Pair>,
    /// This pair is being compared.
    current: Pair,
    found: Vec<(Change, usize, Site)>,
    read: usize,
}

impl<'a> Walk<'a> {
    fn vertices(&self, pair: [usize; 2]) -> [&'a Vertex; 2] {
        [0, 1].map(|side| self.sides[side].vertex(pair[side]))
    }

    fn same_id(&self, pair: [usize; 2]) -> bool {
        let [old, new] = self.vertices(pair);
        old.id.is_some() && old.id == new.id
    }

    fn enter(&mut self, pair: [usize; 2]) {
        let objects = [0, 1].map(|side| self.sides[side].run.results[pair[side]].object);
        let other_object = matches!(objects, [Some(old), Some(new)] if old != new);
        if (other_object || !self.same_id(pair)) && self.seen.insert(pair) {
            self.pending.push_back(pair);
        }
    }

    fn compare(&mut self, pair: [usize; 2]) -> Result<()> {
        let results = [0, 1].map(|side| &self.sides[side].run.results[pair[side]]);
        if self.same_id(pair) && results[0].key == results[1].key {
            let objects = results.map(|result| result.object.map(|object| object.short()));
            self.add(pair[1], Part::Nothing, Change::new(Kind::Result, &self.vertices(pair)[1].name, objects));
            return Ok(());
        }
        let [(old, old_uses), (new, new_uses)] = inputs::of_pair(self.sides.map(Side::outline), pair);
        let own = [old, new];
        let vertices = self.vertices([old, new]);
        if vertices.iter().any(|vertex| vertex.shape.is_none()) {
            // Two steps that both lack their lock entry cannot be compared, so no change is noted for them.
            let states = vertices.map(|vertex| Some(if vertex.shape.is_some() { "locked" } else { "not locked" }));
            self.note(new, Part::Action, Change::new(Kind::Lock, &vertices[1].name, states));
            return Ok(());
        }
        if vertices.iter().all(|vertex| vertex.kind == "path") {
            self.files(own)?;
        } else if vertices[0].kind != vertices[1].kind {
            let from = vertices.map(|vertex| Some(described(vertex)));
            self.note(new, Part::Action, Change::new(Kind::Input, &self.vertices(pair)[1].name, from));
            // Steps of different kinds have no attributes or inputs in common, except for their patches.
            let patches = |uses: Vec<Use<'a>>| uses.into_iter().filter(|used| used.group == Group::Patch).collect();
            self.inputs([patches(old_uses), patches(new_uses)], pair[1]);
            return Ok(());
        } else {
            self.attributes(own);
        }
        self.inputs([old_uses, new_uses], pair[1]);
        Ok(())
    }

    /// Notes a change, unless its old and new values are equal.
    fn note(&mut self, vertex: usize, part: Part, change: Change) {
        if change.old != change.new {
            self.add(vertex, part, change);
        }
    }

    fn add(&mut self, vertex: usize, part: Part, change: Change) {
        self.found.push((change, vertex, Site { pair: self.current, part }));
    }

    fn attributes(&mut self, pair: [usize; 2]) {
        let vertices = self.vertices(pair);
        let [Some(old), Some(new)] = vertices.map(|vertex| vertex.shape.as_ref()) else { return };
        let versions = [old, new].map(|shape| Some(shape.version.to_string()));
        self.note(
            pair[1],
            Part::Nothing,
            Change::new(Kind::Attribute, format!("drv's version of {}", new.kind), versions),
        );

        if let Some(key) = PINS.into_iter().find(|key| vertices[0].text(key) != vertices[1].text(key)) {
            let moved = vertices[0].release != vertices[1].release;
            let pins = vertices.map(|vertex| match (vertex.text(key), &vertex.release) {
                (Some(pin), Some(release)) if moved => Some(format!("{key} {pin} ({release})")),
                (pin, _) => pin.map(|pin| format!("{key} {pin}")),
            });
            let (kind, what) =
                self.patches.get(&pair[1]).map_or((Kind::Pin, &*vertices[1].name), |&name| (Kind::Patch, name));
            self.note(pair[1], Part::Action, Change::new(kind, what, pins));
        }
        // The names and paths of a set of patches are reported with its inputs.
        let is_reported = |key: &str| PINS.contains(&key) || new.kind == "patches";
        let keys: BTreeSet<_> =
            old.attributes.keys().chain(new.attributes.keys()).filter(|key| !is_reported(key)).collect();
        for key in keys {
            let values = [old, new].map(|shape| shape.attributes.get(key));
            if values[0] != values[1] {
                let is_build = matches!(new.kind.as_str(), "build" | "test");
                self.add(
                    pair[1],
                    if is_build { Part::Attribute(key.clone()) } else { Part::Action },
                    attribute(key, values),
                );
            }
        }
    }

    fn files(&mut self, pair: [usize; 2]) -> Result<()> {
        let sides = self.sides;
        let store = self.store;
        let vertices = self.vertices(pair);
        let root = vertices[1].place().unwrap_or_default();
        let kind = self.patches.get(&pair[1]).map_or(Kind::File, |_| Kind::Patch);
        let Some((old, new)) = sides[0].tree(store, pair[0])?.zip(sides[1].tree(store, pair[1])?) else {
            let hashes = vertices.map(|vertex| vertex.text("tree_hash"));
            self.note(pair[1], Part::Action, Change::new(kind, root.display().to_string(), hashes));
            return Ok(());
        };
        let are_directories = old.as_dir().and(new.as_dir()).is_some();
        for tree::Change { path, old, new } in tree::diff(&old, &new) {
            let what = path.under(&root).display().to_string();
            let mut change = Change::new(kind, what, [old, new].map(|node| node.map(super::describe)));
            if let (Some(Node::File(old)), Some(Node::File(new))) = (old, new)
                && old.hash != new.hash
                && self.read < MAX_READ
            {
                self.read += 1;
                let texts = sides[0].read(store, pair[0], &path, old).zip(sides[1].read(store, pair[1], &path, new));
                change.lines = texts.and_then(|(old, new)| lines::hunks(&old, &new, 0));
            }
            self.add(pair[1], if are_directories { Part::File(path) } else { Part::Action }, change);
        }
        Ok(())
    }

    fn inputs(&mut self, uses: [Vec<Use<'a>>; 2], user: usize) {
        for (group, [old, new]) in inputs::grouped(uses) {
            let pairs = inputs::pair(&old, &new);
            for &pair in &pairs {
                self.input(group, pair, user);
            }
            if let Some(orders) = inputs::reordered(&pairs).filter(|_| group.is_ordered()) {
                let (kind, what) = group.kind_and_name();
                let change = Change::new(kind, format!("order of {what}"), orders.map(|names| Some(names.join(", "))));
                self.add(user, group.order_part(), change);
            }
        }
    }

    fn input(&mut self, group: Group<'a>, uses: [Option<&Use<'a>>; 2], user: usize) {
        let (kind, role) = group.kind_and_name();
        let name = uses[1].or(uses[0]).map_or("", |used| used.name);
        let change = match (group, uses) {
            (Group::Package, [Some(old), Some(new)]) if old.vertex.release == new.vertex.release => {
                return self.enter([old.index, new.index]);
            }
            (Group::Package, _) => {
                Change::new(kind, name, uses.map(|used| Some(used?.vertex.release.clone().unwrap_or_default())))
            }
            (Group::Patch, [Some(old), Some(new)]) => {
                self.enter([old.index, new.index]);
                let renamed = old.name != new.name;
                Change::new(kind, name, [old, new].map(|used| Some(if renamed { used.name } else { used.path })))
            }
            (Group::Patch, _) => Change::new(kind, name, uses.map(|used| used.map(|_| name))),
            (_, [Some(old), Some(new)]) if old.name == new.name || self.same_id([old.index, new.index]) => {
                return self.enter([old.index, new.index]);
            }
            _ => Change::new(kind, if kind == Kind::Toolchain { "" } else { role }, uses.map(|used| Some(used?.name))),
        };
        self.note(user, group.input_part(uses), change);
    }
}

/// Says what a tree comes from.
fn described(vertex: &Vertex) -> String {
    let place = vertex.place().map(|place| place.display().to_string());
    match place.as_deref().or_else(|| PINS.iter().find_map(|key| vertex.text(key))) {
        Some(which) => format!("{} {which}", vertex.kind),
        None => vertex.kind.clone(),
    }
}

fn attribute(key: &str, values: [Option<&Value>; 2]) -> Change {
    let (kind, what) = match key.split_once('.') {
        Some(("env", name)) => (Kind::Env, name),
        Some(("params", name)) => (Kind::Parameter, name),
        _ if key == "script" => (Kind::Script, ""),
        _ => (Kind::Attribute, key),
    };
    let texts = values.map(|value| match value? {
        Value::Text(text) => Some(text.clone()),
        Value::List(items) => Some(items.join("\n")),
    });
    let by_line = kind == Kind::Script || texts.iter().flatten().any(|text| text.contains('\n'));
    let [old, new] = texts.each_ref().map(|text| text.as_deref().unwrap_or_default().as_bytes());
    Change { lines: by_line.then(|| lines::hunks(old, new, 0)).flatten(), ..Change::new(kind, what, texts) }
}
