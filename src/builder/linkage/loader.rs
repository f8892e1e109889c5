//! A model of how glibc's loader finds libraries, which follows `ld.so(8)` and is tested against the real one.
//!
//! Libraries are loaded breadth first. A name that is loaded already, or is the soname of a loaded file, is not searched
//! for. A file with a RUNPATH searches only that. Any other searches its own RPATH, and then the RPATH of each file on the
//! chain that loaded it. `LD_LIBRARY_PATH` and the host's directories are left out, since an output cannot rely on them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::path::Path;
use std::rc::Rc;

use super::Linked;
use super::installation::{Installation, Unresolved};
use crate::archive::elf::{self, Dynamic};
use crate::tree::TreePath;

pub struct Loader<'a> {
    installation: &'a Installation,
    linked: &'a [Linked],
    candidates: HashMap<TreePath, Candidate>,
}

/// What the loader makes of a file that has the name it searches for.
#[derive(Clone)]
enum Candidate {
    Library(Rc<Dynamic>),
    /// The file is of another class or machine, and the search goes on.
    Foreign,
    /// The file is a text, a directory or a program, and the loader gives up.
    Unusable,
}

enum Search {
    Found(Loaded),
    Unusable(TreePath),
    NotFound,
}

pub struct Loaded {
    /// The path has no symlink in it.
    pub file: TreePath,
    /// `$ORIGIN` is the directory in which a library was found, even if the entry there is a symlink to elsewhere.
    origin: TreePath,
    dynamic: Rc<Dynamic>,
    /// This is the position of the file that first needed this one.
    parent: Option<usize>,
}

pub struct Failure {
    /// The load began with this file of the output.
    pub root: TreePath,
    pub needed_by: TreePath,
    pub library: String,
    /// The search ended at this entry, which is not a shared library.
    pub bad_file: Option<TreePath>,
}

#[derive(Default)]
pub struct Process {
    pub loaded: Vec<Loaded>,
    pub failures: Vec<Failure>,
}

/// Returns what follows `$ORIGIN` in an entry of a search path, if the entry starts with that.
pub fn after_origin(entry: &str) -> Option<&str> {
    let rest = entry.strip_prefix("$ORIGIN").or_else(|| entry.strip_prefix("${ORIGIN}"))?;
    (rest.is_empty() || rest.starts_with('/')).then(|| rest.trim_start_matches('/'))
}

impl<'a> Loader<'a> {
    pub fn new(installation: &'a Installation, linked: &'a [Linked]) -> Self {
        Self { installation, linked, candidates: HashMap::new() }
    }

    /// Loads each program of the output, and then each library that nothing has loaded. A library is not judged alone
    /// if another file loads it, because it may rely on that file's RPATH. Each failure is returned once.
    pub fn load_all(mut self) -> io::Result<Vec<Failure>> {
        let needed: HashSet<_> = self.linked.iter().flat_map(|(_, dynamic)| &dynamic.needed).collect();
        let mut roots: Vec<_> = self.linked.iter().collect();
        roots.sort_by_cached_key(|(file, dynamic)| {
            let name = dynamic.soname.clone().or_else(|| file.file_name().map(|name| name.to_string()));
            (!dynamic.is_program, name.is_some_and(|name| needed.contains(&name)))
        });
        let mut seen = HashSet::new();
        let mut failures = BTreeMap::new();
        for (file, dynamic) in roots {
            if seen.contains(file) {
                continue;
            }
            let process = self.load(file, dynamic)?;
            seen.extend(process.loaded.into_iter().map(|loaded| loaded.file));
            for failure in process.failures {
                failures.entry((failure.needed_by.clone(), failure.library.clone())).or_insert(failure);
            }
        }
        Ok(failures.into_values().collect())
    }

    /// Loads one file with all that it needs.
    pub fn load(&mut self, root: &TreePath, dynamic: &Dynamic) -> io::Result<Process> {
        let mut process = Process::default();
        let origin = root.parent().unwrap_or_default();
        process.loaded.push(Loaded { file: root.clone(), origin, dynamic: dynamic.clone().into(), parent: None });
        let mut known_names: HashSet<_> = dynamic.soname.iter().cloned().collect();
        let mut next = 0;
        while let Some(current) = process.loaded.get(next) {
            let needed_by = current.file.clone();
            for library in &current.dynamic.clone().needed {
                if !known_names.insert(library.clone()) {
                    continue;
                }
                let bad_file = match self.search(library, next, &process.loaded)? {
                    Search::Found(found) => {
                        if process.loaded.iter().all(|loaded| loaded.file != found.file) {
                            known_names.extend(found.dynamic.soname.clone());
                            process.loaded.push(found);
                        }
                        continue;
                    }
                    Search::Unusable(file) => Some(file),
                    Search::NotFound => None,
                };
                let library = library.clone();
                process.failures.push(Failure { root: root.clone(), needed_by: needed_by.clone(), library, bad_file });
            }
            next += 1;
        }
        Ok(process)
    }

    /// Searches for a library on behalf of `loaded[user]`.
    fn search(&mut self, library: &str, user: usize, loaded: &[Loaded]) -> io::Result<Search> {
        // A name with a slash is a path, which only `host_libraries` can have allowed.
        if library.contains('/') {
            return Ok(Search::NotFound);
        }
        if let Some(runpath) = &loaded[user].dynamic.runpath {
            return self.search_in(runpath, &loaded[user].origin, library, user);
        }
        let mut link = Some(user);
        while let Some(position) = link {
            let Loaded { origin, dynamic, parent, .. } = &loaded[position];
            // A file's RUNPATH turns its RPATH off, for the files below it too.
            if dynamic.runpath.is_none() {
                match self.search_in(&dynamic.rpath, origin, library, user)? {
                    Search::NotFound => {}
                    outcome => return Ok(outcome),
                }
            }
            link = *parent;
        }
        Ok(Search::NotFound)
    }

    fn search_in(&mut self, entries: &[String], origin: &TreePath, library: &str, user: usize) -> io::Result<Search> {
        for entry in entries {
            // Any other entry is relative to the working directory, which could be anywhere.
            let Some(dir) = after_origin(entry).or(entry.starts_with('/').then_some(entry)) else { continue };
            let Ok(dir) = self.installation.resolve(origin, Path::new(dir)) else { continue };
            let file = match self.installation.resolve(&dir, Path::new(library)) {
                Ok(file) => file,
                // glibc drops the rest of a search path after any error but a missing file.
                Err(Unresolved::Loop) => break,
                Err(Unresolved::Missing | Unresolved::Outside) => continue,
            };
            match self.candidate(&file)? {
                Candidate::Library(dynamic) => {
                    return Ok(Search::Found(Loaded { file, origin: dir, dynamic, parent: Some(user) }));
                }
                Candidate::Foreign => {}
                Candidate::Unusable => return Ok(Search::Unusable(file)),
            }
        }
        Ok(Search::NotFound)
    }

    fn candidate(&mut self, file: &TreePath) -> io::Result<Candidate> {
        if let Some(known) = self.candidates.get(file) {
            return Ok(known.clone());
        }
        let Some(on_disk) = self.installation.file(file) else { return Ok(Candidate::Unusable) };
        let candidate = match elf::dynamic(&on_disk)? {
            Some(dynamic) if !dynamic.is_program => Candidate::Library(dynamic.into()),
            None if elf::is_foreign(&on_disk)? => Candidate::Foreign,
            _ => Candidate::Unusable,
        };
        self.candidates.insert(file.clone(), candidate.clone());
        Ok(candidate)
    }
}
