//! Which submodules a commit has. Its gitlinks decide; `.gitmodules` only says where each is found.

use std::collections::{BTreeMap, BTreeSet};

use super::repository::Repository;
use super::tree_row::{Kind, TreeRow};
use super::upstream::is_local;
use crate::derivation::{Git, Submodules};
use crate::fetch::{Error, Result};
use crate::limit;
use crate::text::some_of;
use crate::tree::TreePath;
use crate::watch::Watch;

#[derive(Default)]
struct Declared {
    path: TreePath,
    url: Option<String>,
    /// Whether the submodule has `update = none`, which makes `git clone --recursive` skip it.
    is_optional: bool,
}

/// Returns the submodules to fetch, with their paths in the whole tree. `at` is the path of the commit itself.
pub fn chosen(
    repository: &Repository,
    entries: &[TreeRow],
    at: &TreePath,
    watch: &Watch,
) -> Result<Vec<(TreePath, Git)>> {
    let parent = repository.git;
    let mut listed = match &parent.submodules {
        Submodules::None => return Ok(Vec::new()),
        Submodules::All => None,
        Submodules::Only(paths) => Some(paths.iter().map(TreePath::parse).collect::<Result<BTreeSet<_>, _>>()?),
    };
    let relative_path = |entry: &TreeRow| entry.path.strip_prefix(at).unwrap_or_default();
    let links: Vec<_> = entries.iter().filter(|entry| entry.kind == Kind::Submodule).collect();
    let declared =
        match entries.iter().find(|entry| !links.is_empty() && relative_path(entry).as_bytes() == b".gitmodules") {
            Some(file) => {
                limit::RECIPE_SIZE.check(file.size)?;
                parse(&repository.run(&["config", "--null", "--list", "--no-includes", "--blob", &file.id])?)
            }
            None => BTreeMap::new(),
        };

    let mut chosen = Vec::new();
    for link in &links {
        let path = relative_path(link);
        let declared = declared.get(&path);
        let submodules = match &mut listed {
            None if declared.is_some_and(|declared| declared.is_optional) => continue,
            None => Submodules::All,
            Some(listed) => {
                let reached: Vec<_> = listed.extract_if(.., |wanted| wanted.strip_prefix(&path).is_some()).collect();
                if reached.is_empty() {
                    continue;
                }
                let nested = reached.iter().filter_map(|wanted| wanted.strip_prefix(&path));
                Submodules::Only(nested.filter(|rest| !rest.is_root()).map(|rest| rest.to_string()).collect())
            }
        };
        let Some(url) = declared.and_then(|declared| declared.url.as_ref()) else {
            watch.warn(format!("`.gitmodules` has no URL for the submodule `{}`, so it stays empty", link.path));
            continue;
        };
        chosen.push((link.path.clone(), Git { url: resolve(&parent.url, url), rev: link.id.clone(), submodules }));
    }
    match listed.and_then(|mut unknown| unknown.pop_first()) {
        None => Ok(chosen),
        Some(unknown) => {
            let known = some_of(links.into_iter().map(|link| format!("`{}`", relative_path(link))), 8);
            let hint = if known.is_empty() { "it has none at all".into() } else { format!("it has {known}") };
            Err(Error::refused(format!("the commit {} has no submodule `{unknown}`", parent.rev), hint))
        }
    }
}

/// Parses the output of `git config --null --list`, where each setting is a key, a newline, a value and a NUL.
fn parse(settings: &[u8]) -> BTreeMap<TreePath, Declared> {
    let mut by_name = BTreeMap::<_, Declared>::new();
    let settings = String::from_utf8_lossy(settings);
    for (key, value) in settings.split('\0').filter_map(|setting| setting.split_once('\n')) {
        let Some((name, key)) = key.strip_prefix("submodule.").and_then(|rest| rest.rsplit_once('.')) else { continue };
        let declared = by_name.entry(name).or_default();
        match key {
            "path" => declared.path = TreePath::parse(value).unwrap_or_default(),
            "url" => declared.url = Some(value.into()),
            "update" => declared.is_optional = value == "none",
            _ => {}
        }
    }
    by_name.into_values().map(|declared| (declared.path.clone(), declared)).collect()
}

/// Resolves a relative URL as git does. The parent's URL counts as a directory, and `..` may go up as far as the colon
/// of `HOST:PATH`.
fn resolve(parent: &str, mut url: &str) -> String {
    if !url.starts_with("./") && !url.starts_with("../") {
        return url.into();
    }
    let path_start = match parent.find("://") {
        Some(scheme) => parent[scheme + 3..].find('/').map_or(parent.len(), |host| scheme + 3 + host),
        None if is_local(parent) => 0,
        None => parent.find("]:").map(|at| at + 1).or_else(|| parent.find(':')).map_or(0, |colon| colon + 1),
    };
    let (host, path) = parent.split_at(path_start);
    let is_rooted = path.starts_with('/') || host.contains("://");
    let mut parts: Vec<_> = path.split('/').filter(|part| !part.is_empty()).collect();
    while let Some((step @ ("." | ".."), rest)) = url.split_once('/') {
        if step == ".." {
            parts.pop();
        }
        url = rest;
    }
    parts.push(url.trim_end_matches('/'));
    format!("{host}{}{}", if is_rooted { "/" } else { "" }, parts.join("/"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz;

    #[test]
    fn relative_urls_resolve_as_git_resolves_them() {
        let dir = tempfile::tempdir().unwrap();
        let git = |line: &str| fuzz::run(dir.path(), "git", &shlex::split(line).unwrap());
        git("init -q");
        git(&format!("update-index --add --cacheinfo 160000,{},sub", "1".repeat(40)));
        git("config -f .gitmodules submodule.s.path sub");
        for parent in ["https://h.invalid/o/a.git", "ssh://me@h.invalid:22/o/a/", "git@h.invalid:o/a.git", "/srv/o/a"] {
            for url in ["../x.git", "../../p/x.git", "./x", "./../x/", "git@other.invalid:x.git"] {
                git(&format!("config remote.origin.url {parent}"));
                git(&format!("config -f .gitmodules submodule.s.url {url}"));
                git("submodule --quiet init");
                let theirs = String::from_utf8(git("config submodule.s.url")).unwrap();
                assert_eq!(resolve(parent, url), theirs.trim(), "{url} from {parent}");
                git("config --remove-section submodule.s");
            }
        }
    }

    #[test]
    fn a_mutated_relative_url_never_changes_the_host() {
        fuzz::rounds(1000, |rng| {
            for declared in parse(&rng.mutate(b"submodule.a.b.path\nx/y\0submodule.a.b.url\n../../../z.git\0")).values()
            {
                let Some(url) = declared.url.as_ref().filter(|url| url.starts_with("../")) else { continue };
                assert!(resolve("https://h.invalid/o/a", url).starts_with("https://h.invalid/"));
                resolve(&String::from_utf8_lossy(&rng.mutate(b"me@[::1]:o/a")), url);
            }
        });
    }
}
