//! The entries of a machine's or an image's apt sources, and which distribution's archive each is a mirror of.

use std::collections::BTreeSet;
use std::process::Command;

use crate::fetch::{Result, program};
use crate::watch::Watch;

pub const DEBIAN: &str = "debian";
pub const DEBIAN_SECURITY: &str = "debian-security";
pub const UBUNTU: &str = "ubuntu";

const DEBIAN_SUITES: [&str; 12] = [
    "buster",
    "bullseye",
    "bookworm",
    "trixie",
    "forky",
    "duke",
    "sid",
    "oldoldstable",
    "oldstable",
    "stable",
    "testing",
    "unstable",
];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Source {
    /// `None` for a third party's.
    pub archive: Option<&'static str>,
    pub url: String,
    pub suite: String,
    pub component: String,
}

/// Lets `apt_get` read its own sources, in either of their syntaxes.
pub fn read(mut apt_get: Command, watch: &Watch) -> Result<Vec<Source>> {
    apt_get.args(["indextargets", "--no-release-info", "--format", "$(REPO_URI) $(RELEASE) $(COMPONENT)"]);
    Ok(parse(&String::from_utf8_lossy(&program::run(&mut apt_get, "apt's sources", watch)?)))
}

fn parse(text: &str) -> Vec<Source> {
    let rows: BTreeSet<[&str; 3]> =
        text.lines().filter_map(|line| line.split_whitespace().collect::<Vec<_>>().try_into().ok()).collect();
    // A vendor names its suite after the distribution's too, but has no `-updates` and no `universe`.
    let ubuntu: BTreeSet<_> = (rows.iter())
        .filter(|[_, suite, component]| {
            let pocket = suite.ends_with("-updates") || suite.ends_with("-security");
            debian_archive(suite).is_none() && (pocket || matches!(*component, "universe" | "restricted"))
        })
        .map(|[url, ..]| *url)
        .collect();
    let sources = rows.iter().map(|&[url, suite, component]| {
        let own = matches!(component, "main" | "contrib" | "non-free" | "non-free-firmware");
        let archive = debian_archive(suite).filter(|_| own).or(ubuntu.contains(url).then_some(UBUNTU));
        Source { archive, url: url.into(), suite: suite.into(), component: component.into() }
    });
    sources.collect()
}

fn debian_archive(suite: &str) -> Option<&'static str> {
    let (release, pocket) = suite.split_once('-').unwrap_or((suite, ""));
    let archive = match pocket {
        "" | "updates" | "backports" | "proposed-updates" => DEBIAN,
        "security" => DEBIAN_SECURITY,
        _ => return None,
    };
    DEBIAN_SUITES.contains(&release).then_some(archive)
}

/// The archive that has this suite, as a recipe names it.
pub fn archive_of(suite: &str) -> &'static str {
    debian_archive(suite).unwrap_or(DEBIAN)
}

/// The likeliest mirror of `archive`: a vendor's `bookworm main` seldom lies in a folder of that name, or has updates.
pub fn mirror<'a>(sources: &'a [Source], archive: &str) -> Option<&'a str> {
    let mirrors = sources.iter().filter(|source| source.archive == Some(archive));
    let has_updates = |url: &str| sources.iter().any(|source| source.url == url && source.suite.ends_with("-updates"));
    let urls = mirrors.map(|source| source.url.as_str());
    urls.min_by_key(|url| (!has_updates(url), !url.trim_end_matches('/').ends_with(archive)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIXED: &str = "http://a.invalid/prod/ bookworm main\nhttp://m.invalid/debian/ bookworm main\n\
        http://b.invalid/debian/ bookworm stable\nhttp://m.invalid/safe/ bookworm-security main\n\
        http://a.invalid/ppa/ubuntu/ noble main\nhttp://u.invalid/ubuntu/ noble main\n\
        http://u.invalid/ubuntu/ noble-updates main\nhttp://flat.invalid/ ./ $(COMPONENT)\n";

    #[test]
    fn a_distribution_is_told_from_its_vendors() {
        let sources = parse(MIXED);
        assert_eq!(mirror(&sources, DEBIAN), Some("http://m.invalid/debian/"));
        assert_eq!(mirror(&sources, DEBIAN_SECURITY), Some("http://m.invalid/safe/"));
        assert_eq!(mirror(&sources, UBUNTU), Some("http://u.invalid/ubuntu/"));
        assert_eq!(sources.iter().filter(|source| source.archive.is_none()).count(), 3);
    }

    #[test]
    fn mutated_sources_never_give_a_field_that_could_add_another() {
        crate::fuzz::rounds(500, |rng| {
            for source in parse(&String::from_utf8_lossy(&rng.mutate(MIXED.as_bytes()))) {
                assert!(![source.url, source.suite, source.component].concat().contains(char::is_whitespace));
            }
        });
    }
}
