//! Derivations as they are declared, with names for inputs, and the order that those names imply.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};

use super::declare::choices::Refusal;
use super::declare::toolchain::Extension;
use super::error::listed;
use super::lock::{Part, Query};
use super::manifest::stale::PatchFix;
use super::place::Place;
use super::syntax::document::{At, Text};
use super::{Error, Result};
use crate::derivation::{About, Action, Role};
use crate::text::ends_with_part;

/// The fields that every kind of declaration has.
#[derive(Clone, Debug)]
pub struct Head {
    pub name: String,
    pub at: At,
    pub about: About,
    pub internal: bool,
}

impl Head {
    pub fn new(name: String, at: At) -> Self {
        Self { name, at, about: About::default(), internal: false }
    }

    /// Returns the head of `NAME/part`, an intermediate step of this derivation.
    pub fn part(&self, part: &str) -> Self {
        let about = About { description: None, ..self.about.clone() };
        Self { name: format!("{}/{part}", self.name), at: self.at.clone(), about, internal: self.internal }
    }

    pub fn internal(self) -> Self {
        Self { internal: true, ..self }
    }
}

#[derive(Debug)]
pub enum Work {
    Known(Box<Action>),
    /// These files are scanned when a graph reaches them.
    Files(Place),
    /// The action comes from the lock's `entry` for `query`.
    Locked {
        entry: String,
        query: Box<Query>,
        part: Part,
    },
    /// A text file that lists the locked packages of the declaration at this index.
    PackageList {
        toolchain: usize,
    },
}

impl From<Action> for Work {
    fn from(action: Action) -> Self {
        Self::Known(action.into())
    }
}

pub type Inputs = Vec<(Role, Text)>;

#[derive(Debug)]
pub struct Declaration {
    pub head: Head,
    pub work: Work,
    pub inputs: Inputs,
}

impl Declaration {
    pub fn action(&self) -> Option<&Action> {
        if let Work::Known(action) = &self.work { Some(action) } else { None }
    }
}

#[derive(Debug, Default)]
pub struct Catalog {
    pub declarations: Vec<Declaration>,
    pub refusals: Vec<Refusal>,
    /// These changes would make the manifests' tables of patches match the files on disk.
    pub patch_fixes: Vec<PatchFix>,
    /// The toolchains whose `extends` is still to be resolved, by their positions in `declarations`.
    pub extensions: BTreeMap<usize, Extension>,
    names: HashMap<String, usize>,
    /// An alias is used only if no declaration has that name.
    aliases: HashMap<String, usize>,
    /// Each imported manifest is listed with the prefix of its names.
    manifests: Vec<(String, Place)>,
}

impl Catalog {
    /// Adds a declaration. Returns its name, which can be used as another's input.
    pub fn add(&mut self, head: Head, work: impl Into<Work>, inputs: Inputs) -> Result<Text> {
        match self.names.entry(head.name.clone()) {
            Entry::Occupied(first) => Err(twice(&head.name, &self.declarations[*first.get()].head.at, &head.at)),
            Entry::Vacant(vacant) => {
                vacant.insert(self.declarations.len());
                let name = Text { text: head.name.clone(), at: head.at.clone() };
                self.declarations.push(Declaration { head, work: work.into(), inputs });
                Ok(name)
            }
        }
    }

    pub fn alias(&mut self, alias: String, name: &str) {
        if let Some(index) = self.get(name) {
            self.aliases.entry(alias).or_insert(index);
        }
    }

    pub fn note_manifest(&mut self, prefix: &str, place: &Place) {
        self.manifests.push((prefix.into(), place.clone()));
    }

    pub fn get(&self, name: &str) -> Option<usize> {
        self.names.get(name).or_else(|| self.aliases.get(name)).copied()
    }

    /// Finds the declaration that a name in a recipe refers to.
    pub fn resolve(&self, name: &Text) -> Result<usize> {
        self.get(&name.text).ok_or_else(|| {
            let error = name.at.error(format!("no derivation is called `{}`", name.text));
            if !name.text.is_empty() && name.at.document.place.parent().join(&name.text).exists() {
                return error
                    .with_hint(format!("a file is written `./{}`, or declared as a source's `path`", name.text));
            }
            let error = error.suggesting(&name.text, self.shown_names());
            match self.manifests.iter().find(|(prefix, _)| name.text.starts_with(prefix)) {
                None => error,
                Some((_, place)) => error.with_hint(format!(
                    "the manifest `{place}` has no entry for it; one of another shape needs a recipe of its own"
                )),
            }
        })
    }

    /// Finds the declarations that a name on the command line may refer to: an exact match, or else all that end in it.
    pub fn matching(&self, name: &str) -> Vec<usize> {
        if let Some(index) = self.get(name) {
            return vec![index];
        }
        let ending = self.names.iter().chain(&self.aliases).filter(|(full, _)| ends_with_part(full, name));
        let mut found: Vec<_> = ending.map(|(_, &index)| index).collect();
        found.sort_unstable();
        found.dedup();
        if found.iter().any(|&index| !self.declarations[index].head.internal) {
            found.retain(|&index| !self.declarations[index].head.internal);
        }
        found
    }

    pub fn find(&self, name: &str) -> Result<usize> {
        let found = self.matching(name);
        match found[..] {
            [only] => Ok(only),
            [] => Err(Error::new(format!("no derivation is called `{name}`"))
                .suggesting(name, self.shown_names())
                .with_hint("`drv list` shows the names")),
            _ => {
                let names = listed(found.iter().take(8).map(|&index| &self.declarations[index].head.name));
                Err(Error::new(format!("`{name}` is the last part of {} names", found.len()))
                    .with_hint(format!("give the whole name, such as {names}")))
            }
        }
    }

    pub fn shown_names(&self) -> impl Iterator<Item = &str> {
        let heads = self.declarations.iter().map(|declaration| &declaration.head);
        heads.filter(|head| !head.internal).map(|head| head.name.as_str())
    }

    /// Resolves every input's name, and refuses a cycle.
    pub fn link(&self) -> Result<Links> {
        #[derive(Clone, Copy, PartialEq)]
        enum Visit {
            New,
            Open,
            Done,
        }
        let resolve = |from: &Declaration| from.inputs.iter().map(|(_, name)| self.resolve(name)).collect();
        let inputs: Vec<Vec<usize>> = self.declarations.iter().map(resolve).collect::<Result<_>>()?;
        let mut visits = vec![Visit::New; inputs.len()];
        let mut order = Vec::with_capacity(inputs.len());
        // The path holds each open declaration, with the number of its inputs that have been visited.
        let mut path = Vec::new();
        for start in 0..inputs.len() {
            if visits[start] == Visit::New {
                path.push((start, 0));
            }
            while let Some((index, seen)) = path.pop() {
                let Some(&input) = inputs[index].get(seen) else {
                    visits[index] = Visit::Done;
                    order.push(index);
                    continue;
                };
                visits[index] = Visit::Open;
                path.push((index, seen + 1));
                match visits[input] {
                    Visit::New => path.push((input, 0)),
                    Visit::Done => {}
                    Visit::Open => {
                        let ring = path.iter().map(|&(index, _)| index).skip_while(|&index| index != input);
                        let names = ring.map(|index| self.declarations[index].head.name.as_str());
                        return Err(cycle(names.collect(), &self.declarations[index].inputs[seen].1.at));
                    }
                }
            }
        }
        Ok(Links { inputs, order })
    }
}

#[derive(Debug)]
pub struct Links {
    /// This lists, for each declaration, the declarations that its inputs name.
    pub inputs: Vec<Vec<usize>>,
    /// This is a topological order: every declaration comes after its inputs.
    pub order: Vec<usize>,
}

impl Links {
    /// Returns `roots` and all that needs one of them, inputs first.
    pub fn dependants(&self, roots: &[usize]) -> Vec<usize> {
        let mut depends = vec![false; self.inputs.len()];
        for &index in &self.order {
            depends[index] = roots.contains(&index) || self.inputs[index].iter().any(|&input| depends[input]);
        }
        self.order.iter().copied().filter(|&index| depends[index]).collect()
    }

    /// Returns `targets` and all that they need, inputs first.
    pub fn reach(&self, targets: &[usize]) -> Vec<usize> {
        let mut reached = vec![false; self.inputs.len()];
        for &index in targets {
            reached[index] = true;
        }
        for &index in self.order.iter().rev() {
            if reached[index] {
                for &input in &self.inputs[index] {
                    reached[input] = true;
                }
            }
        }
        self.order.iter().copied().filter(|&index| reached[index]).collect()
    }
}

pub fn twice(name: &str, first: &At, second: &At) -> Error {
    second.error(format!("`{name}` is declared twice")).with_hint(format!("the other is at {first}; rename one"))
}

pub fn cycle(mut ring: Vec<&str>, closed_at: &At) -> Error {
    let first = ring[0];
    if ring.len() > 12 {
        ring.splice(6..ring.len() - 6, ["…"]);
    }
    closed_at.error(format!("`{first}` depends on itself: {} -> {first}", ring.join(" -> ")))
}

/// Refuses a name that could be taken for a path, a flag, `NAME:sub/path` or `NAME=PATH`.
pub fn check_name(name: &Text) -> Result<()> {
    let bad_char = |c: char| c.is_whitespace() || c.is_control() || matches!(c, ':' | '=');
    if name.text.contains(bad_char) || name.text.starts_with(['.', '-']) || name.text.split('/').any(str::is_empty) {
        return Err((name.at.error(format!("`{}` cannot be a name", name.text.escape_debug())))
            .with_hint("a name has no spaces, `:` or `=`, and does not start with `.`, `-` or `/`"));
    }
    Ok(())
}
