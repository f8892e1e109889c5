//! The links that `update-alternatives` would make. Each leads straight to its provider, not through `/etc/alternatives`.

use std::collections::BTreeMap;

use bstr::ByteSlice;

use super::postinst::Alternative;
use super::{Result, Root};
use crate::tree::{Name, Node, Target, TreePath};

/// These names in `/usr/bin` are linked even if no script asks for it, so that a toolchain with only `clang-19` has `cc`.
/// A provider that ends in `-` stands for any version.
const FALLBACKS: [(&str, &[&str]); 6] = [
    ("cc", &["gcc", "clang", "clang-"]),
    ("c++", &["g++", "clang++", "clang++-"]),
    ("awk", &["gawk", "mawk"]),
    ("which", &["which.debianutils"]),
    ("aclocal", &["aclocal-"]),
    ("automake", &["automake-"]),
];

pub fn link(root: &mut Root, alternatives: &[Alternative]) -> Result<()> {
    let mut chosen = BTreeMap::<&str, &Alternative>::new();
    for alternative in alternatives.iter().filter(|alternative| root.get(&alternative.links[0].1).is_some()) {
        let best = chosen.entry(&alternative.group).or_insert(alternative);
        if alternative.priority > best.priority {
            *best = alternative;
        }
    }
    for alternative in chosen.into_values() {
        if priority_in_image(root, alternative)?.is_some_and(|priority| priority >= alternative.priority) {
            continue;
        }
        // No build reads manual pages, and linking them would change toolchains that are otherwise complete.
        for (link, target) in alternative.links.iter().filter(|(link, _)| !link.starts_with("/usr/share/man/")) {
            add_link(root, link, target)?;
        }
    }
    link_fallbacks(root)
}

/// Returns the priority of the provider that a base image has already chosen for the same group.
fn priority_in_image(root: &Root, alternative: &Alternative) -> Result<Option<i32>> {
    let Some(current) = root.tree.resolve(alternative.links[0].0.as_bytes()) else { return Ok(None) };
    // In dpkg's record of a group, each provider's line is followed by its priority.
    let record = root.read(&format!("/var/lib/dpkg/alternatives/{}", alternative.group))?;
    let mut pairs = record.lines().zip(record.lines().skip(1));
    Ok(pairs.find_map(|(provider, priority)| {
        let priority = priority.to_str().ok()?.parse().ok()?;
        (root.tree.resolve(provider)? == current).then_some(priority)
    }))
}

/// As with dpkg, a link needs an existing target and directory, and replaces nothing but another link.
fn add_link(root: &mut Root, link: &str, target: &str) -> Result<()> {
    let (Some(link), Some(real_target)) = (root.real_path(link), root.real_path(target)) else { return Ok(()) };
    let is_free = matches!(root.tree.get(&link), None | Some(Node::Symlink(_)));
    if !is_free || link == real_target || root.get(target).is_none() {
        return Ok(());
    }
    let target = match real_target.file_name() {
        Some(name) if real_target.parent() == link.parent() => Target::new(name.as_bytes())?,
        _ => Target::new(target)?,
    };
    root.tree.insert(&link, Node::Symlink(target))?;
    Ok(())
}

fn link_fallbacks(root: &mut Root) -> Result<()> {
    let bin = TreePath::parse("usr/bin")?;
    let Some(programs) = root.tree.get(&bin).and_then(Node::as_dir).cloned() else { return Ok(()) };
    for (name, providers) in FALLBACKS {
        let path = bin.join(&Name::new(name)?);
        let provider = providers.iter().find_map(|wanted| {
            programs.entries().keys().rfind(|program| match program.as_bytes().strip_prefix(wanted.as_bytes()) {
                Some([]) => true,
                Some([first, ..]) => wanted.ends_with('-') && first.is_ascii_digit(),
                None => false,
            })
        });
        if let (None, Some(provider)) = (root.tree.resolve(path.as_bytes()), provider) {
            root.tree.insert(&path, Node::Symlink(Target::new(provider.as_bytes())?))?;
        }
    }
    Ok(())
}
