//! `drv.lock`: for each toolchain and Debian source, what was asked for and the files that answered.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer, de};

use super::edits::Edits;
use super::place::Place;
use super::syntax::document::Text;
use super::{Error, Result};
use crate::derivation::{Action, Download, PatchFile, Pin, PoolFile, Unpack};
use crate::fetch::Resolved;
use crate::file;
use crate::tree::Hash;
use crate::tree::TreePath;

pub const FILE_NAME: &str = "drv.lock";
const VERSION: u32 = 1;

/// What a recipe asks for. An entry is used only while its query equals the recipe's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Query {
    pub suite: String,
    /// The snapshot that the recipe names.
    pub at: Option<String>,
    pub image: Option<String>,
    pub source: Option<String>,
    #[serde(default)]
    pub packages: BTreeSet<String>,
    /// Binary packages that are wanted without their dependencies.
    #[serde(default)]
    pub debs: BTreeSet<String>,
}

/// What a derivation makes of an entry's files.
#[derive(Clone, Debug)]
pub enum Part {
    /// A toolchain of all the packages.
    Packages,
    /// The files of all the packages, each unpacked in this way.
    Debs(Unpack),
    /// A source package's main tarball.
    MainArchive,
    /// The main tarball, unpacked, with the listed components or else with all.
    Tree { unpack: Unpack, components: Option<Vec<Text>> },
    /// The file that holds a source package's `debian` directory.
    PackagingArchive,
    /// The `debian` directory.
    Packaging,
    /// A source's set of patches. The first item stands for Debian's, and is held by the `debian` directory.
    Patches(Vec<PatchFile>),
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LockEntry {
    pub query: Query,
    #[serde(deserialize_with = "snapshot")]
    pub snapshot: String,
    pub files: Vec<Locked>,
}

/// One line of the file: name, version, archive, path, size and SHA-256.
type Row = (String, String, String, String, u64, String);

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Row")]
pub struct Locked {
    pub name: String,
    pub version: String,
    archive: String,
    pub path: String,
    size: u64,
    pub pin: Pin,
}

impl TryFrom<Row> for Locked {
    type Error = String;

    fn try_from((name, version, archive, path, size, sha256): Row) -> Result<Self, String> {
        // The parser's error points only at the start of the list, so the message names the row.
        let in_row = |error: &dyn fmt::Display| format!("in the row of `{name}`: {error}");
        TreePath::parse(&path).map_err(|error| in_row(&error))?;
        let pin = Pin::parse(Some(&sha256), None).map_err(|error| in_row(&error))?;
        Ok(Self { name, version, archive, path, size, pin })
    }
}

impl Locked {
    pub fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

impl LockEntry {
    pub fn new(query: Query, resolved: Resolved) -> Result<Self> {
        let rows = resolved.files.into_iter().map(|f| (f.name, f.version, f.archive, f.path, f.size, f.sha256));
        let mut files = rows.map(Locked::try_from).collect::<Result<Vec<_>, _>>().map_err(Error::new)?;
        files.sort_by(|a, b| (&a.name, &a.path).cmp(&(&b.name, &b.path)));
        Ok(Self { query, snapshot: resolved.snapshot, files })
    }

    pub fn fetch(&self, file: &Locked) -> Action {
        let pool = PoolFile { archive: file.archive.clone(), path: file.path.clone(), snapshot: self.snapshot.clone() };
        let file_name = file.file_name().into();
        Action::Fetch {
            pin: file.pin,
            download: Download { urls: Vec::new(), file_name, size: Some(file.size), pool: Some(pool) },
        }
    }
}

pub fn check_snapshot(text: &str) -> Result<String, String> {
    match jiff::civil::DateTime::strptime("%Y%m%dT%H%M%SZ", text) {
        Ok(_) if text.len() == 16 => Ok(text.into()),
        _ => Err(format!("`{text}` is not a snapshot's time, such as `20260909T000000Z`")),
    }
}

fn snapshot<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    check_snapshot(String::deserialize(deserializer)?.trim()).map_err(de::Error::custom)
}

#[derive(Debug, Default, Deserialize)]
pub struct Lock {
    #[serde(default, rename = "locked")]
    pub entries: BTreeMap<String, LockEntry>,
    /// The hash of the text that was read, unless the file was missing.
    #[serde(skip)]
    pub text_hash: Option<Hash>,
}

impl Lock {
    /// Reads a lock file. A missing file counts as an empty lock.
    pub fn read(place: &Place, edits: &Edits) -> Result<Self> {
        let document = match edits.document(place) {
            Err(Error::Read { cause, .. }) if cause.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
            read => read?,
        };
        let restore = format!("restore `{place}` from version control, or delete it and run `drv lock`");
        let damaged = |error| document.syntax_error(&error).with_hint(&restore);
        let table = toml::de::DeTable::parse(&document.text).map_err(damaged)?;
        let Some(version) = table.get_ref().get("version") else {
            return Err(document.at(0..0).error("this lock is empty, or has lost its `version`").with_hint(&restore));
        };
        if version.get_ref().as_integer().is_none_or(|number| number.as_str() != VERSION.to_string()) {
            return Err((document
                .at(version.span())
                .error(format!("this drv reads only locks with `version = {VERSION}`")))
            .with_hint("use the drv that wrote it, or delete it and run `drv lock`"));
        }
        let lock = Self::deserialize(toml::de::Deserializer::from(table)).map_err(damaged)?;
        Ok(Self { text_hash: Some(document.hash()), ..lock })
    }

    /// Finds the entry for a query. An entry under another name also counts, so a rename needs no new lock or build.
    pub fn get(&self, name: &str, query: &Query) -> Option<&LockEntry> {
        self.entries.get(name).into_iter().chain(self.entries.values()).find(|entry| entry.query == *query)
    }

    /// Reads, changes and saves the file, under a lock that excludes other processes.
    pub fn update(file: &Path, change: impl FnOnce(&mut Self)) -> Result<Self> {
        let failed = |cause| Error::Save { file: file.display().to_string(), cause };
        // If the lock file is a symlink, its target is replaced and the link stays.
        let real = file.canonicalize().or_else(|_| std::path::absolute(file)).map_err(failed)?;
        let dir = real.parent().map(PathBuf::from).unwrap_or_default();
        // The file itself is replaced, so it is its directory that is locked.
        let dir_lock = std::fs::create_dir_all(&dir).and_then(|()| std::fs::File::open(&dir)).map_err(failed)?;
        dir_lock.lock().map_err(failed)?;
        let mut lock = Self::read(&Place::Disk(file.into()), &Edits::default())?;
        let before = lock.entries.clone();
        change(&mut lock);
        if lock.entries != before {
            file::replace(&real, lock.to_string().as_bytes(), file::Options::DURABLE).map_err(failed)?;
        }
        Ok(lock)
    }
}

impl fmt::Display for Lock {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "# Written by `drv lock`. Each file is [name, version, archive, path, size, sha256].")?;
        writeln!(f, "version = {VERSION}")?;
        self.entries.iter().try_for_each(|(name, entry)| writeln!(f, "\n{}", Section(name, entry)))
    }
}

/// An entry under its name. Each file gets one line, so that an update reads well as a diff.
pub struct Section<'a>(pub &'a str, pub &'a LockEntry);

impl fmt::Display for Section<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let quoted = |text: &str| toml_edit::Value::from(text);
        let Self(name, LockEntry { query, snapshot, files }) = self;
        writeln!(f, "[locked.{}]", toml_edit::Key::new(*name))?;
        let Query { suite, at, image, source, packages, debs } = query;
        for (key, value) in
            [("suite", Some(suite)), ("at", at.as_ref()), ("image", image.as_ref()), ("source", source.as_ref())]
        {
            if let Some(value) = value {
                writeln!(f, "query.{key} = {}", quoted(value))?;
            }
        }
        for (key, names) in [("packages", packages), ("debs", debs)] {
            if !names.is_empty() {
                writeln!(f, "query.{key} = {}", toml_edit::Array::from_iter(names))?;
            }
        }
        writeln!(f, "snapshot = {}\nfiles = [", quoted(snapshot))?;
        for Locked { name, version, archive, path, size, pin } in files {
            let [name, version, archive, path] = [name, version, archive, path].map(|text| quoted(text));
            writeln!(f, "  [{name}, {version}, {archive}, {path}, {size}, \"{}\"],", pin.hex())?;
        }
        write!(f, "]")
    }
}
