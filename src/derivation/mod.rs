//! Derivations as values: what each step does, what it takes, and its id. This module does no I/O.

mod action;
mod graph;
mod pin;
mod restore;
mod shape;
#[cfg(test)]
mod tests;

pub use action::{
    Action, Build, DebianSource, Download, Format, Git, Hints, Image, Jobserver, Local, Merge, PatchFile, PoolFile,
    Purpose, Submodules, Unpack,
};
pub use graph::{Graph, Step};
pub use pin::{Pin, PinHasher};
pub use shape::{SYSTEM, Shape, Value};

use std::fmt;

/// One named step. Its id hashes only `action` and `inputs`.
#[derive(Clone, Debug)]
pub struct Derivation {
    pub name: String,
    pub action: Action,
    pub inputs: Vec<Input>,
    /// The place of the declaration, as an error's `-->` line shows it: `FILE:LINE`, or `FILE: downloads.zlib`.
    pub origin: String,
    pub about: About,
    /// An internal step is one that drv adds for a declared derivation, such as a toolchain's package. Listings omit it.
    pub internal: bool,
    /// Version 1 of the `patch` kind could not get this step's patches wrong, so the step keeps that version's records.
    pub has_simple_patches: bool,
}

impl Derivation {
    pub fn new(name: impl Into<String>, action: Action, inputs: Vec<Input>) -> Self {
        Self {
            name: name.into(),
            action,
            inputs,
            origin: String::new(),
            about: About::default(),
            internal: false,
            has_simple_patches: false,
        }
    }

    /// Returns the inputs whose role `wanted` accepts, in order.
    pub fn inputs_as(&self, wanted: impl Fn(&Role) -> bool) -> impl Iterator<Item = Step> {
        self.inputs.iter().filter(move |input| wanted(&input.role)).map(|input| input.step)
    }

    pub fn input(&self, role: &Role) -> Option<Step> {
        self.inputs_as(|other| other == role).next()
    }
}

/// Metadata for listings and bills of materials. No field is hashed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct About {
    pub description: Option<String>,
    /// The license is an SPDX expression.
    pub license: Option<String>,
    pub version: Option<String>,
    pub homepage: Option<String>,
    /// The files are somebody else's binaries, and were not compiled by this derivation.
    pub prebuilt: bool,
    /// The source is an archive of this commit.
    pub commit: Option<Git>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Input {
    pub role: Role,
    pub step: Step,
}

/// What an input is for. The role is hashed, and the input's name is not.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub enum Role {
    /// The file that is unpacked.
    Archive,
    /// The tree that is patched, selected from, or has packages added.
    Base,
    /// The ordered set that is applied.
    Patches,
    /// The input that holds the patch at this position of a set.
    Patch(usize),
    /// The file at this position of a [`Action::Files`] directory.
    File(usize),
    /// The package at this position of a toolchain.
    Package(usize),
    Toolchain,
    /// The input is mounted at `/in/KEY`.
    Input(String),
    /// The input is merged at the prefix during the build, and is not a reference of the result.
    Dep,
    /// The input is a reference of the result, for every kind. A build also has it at the prefix.
    Runtime,
    /// The input is merged, together with its closure.
    From,
    /// The input wins the conflicts of a merge. The number is its rank.
    Prefer(usize),
    /// A test is of this input, which is merged at the prefix with its closure.
    Tested,
}

impl Role {
    /// Returns whether files of this input end up in the step's closure, as they are or patched.
    pub fn supplies_files(&self) -> bool {
        matches!(self, Self::Runtime | Self::From | Self::Base)
    }

    /// Returns whether this input is a whole part of the step's closure, which an export can package on its own.
    pub fn is_component(&self) -> bool {
        matches!(self, Self::Runtime | Self::From | Self::Prefer(_))
    }
}

impl Role {
    /// Reads a role as it is shown.
    pub fn parse(text: &str) -> Option<Self> {
        Some(match text.split_once('.') {
            Some(("inputs", key)) => Self::Input(key.into()),
            Some(("patch", position)) => Self::Patch(position.parse().ok()?),
            Some(("file", position)) => Self::File(position.parse().ok()?),
            Some(("package", position)) => Self::Package(position.parse().ok()?),
            Some(("prefer", rank)) => Self::Prefer(rank.parse().ok()?),
            _ => {
                let plain = [
                    Self::Archive,
                    Self::Base,
                    Self::Patches,
                    Self::Toolchain,
                    Self::Dep,
                    Self::Runtime,
                    Self::From,
                    Self::Tested,
                ];
                plain.into_iter().find(|role| role.to_string() == text)?
            }
        })
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Archive => f.write_str("archive"),
            Self::Base => f.write_str("base"),
            Self::Patches => f.write_str("patches"),
            Self::Patch(position) => write!(f, "patch.{position}"),
            Self::File(position) => write!(f, "file.{position}"),
            Self::Package(position) => write!(f, "package.{position}"),
            Self::Toolchain => f.write_str("toolchain"),
            Self::Input(key) => write!(f, "inputs.{key}"),
            Self::Dep => f.write_str("deps"),
            Self::Runtime => f.write_str("runtime"),
            Self::From => f.write_str("from"),
            Self::Tested => f.write_str("of"),
            Self::Prefer(rank) => write!(f, "prefer.{rank}"),
        }
    }
}
