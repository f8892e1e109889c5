//! The entries of a machine's or an image's apt sources, and which distribution's archive each is a mirror of.

use std::collections::BTreeSet;
use std::process::Command;

use crate::fetch::{Result, program};
use crate::watch::Watch;

pub const DEBIAN: &str = "debian";
pub const DEBIAN_SECURITY: &str = "debian-security";
pub const UBUNTU: &str = "ubuntu";

const CODENAMES: [&str; 7] = ["buster", "bullseye", "bookworm", "trixie", "forky", "duke", "sid"];
const ALIASES: [&str; 5] = ["oldoldstable", "oldstable", "stable", "testing", "unstable"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Source {
    /// This is `None` for a third party's source.
    pub archive: Option<&'static str>,
    pub url: String,
    pub suite: String,
    pub component: String,
}

/// Has apt read its own sources, in either of their syntaxes.
pub fn read(apt_get: impl Fn() -> Command, watch: &Watch) -> Result<Vec<Source>> {
    let targets = |arguments: &[&str]| -> Result<String> {
        let output = program::run(apt_get().arg("indextargets").args(arguments), "apt's sources", watch)?;
        Ok(String::from_utf8_lossy(&output).into_owned())
    };
    let rows = targets(&["--no-release-info", "--format", "$(REPO_URI) $(RELEASE) $(COMPONENT)"])?;
    let sources = parse(&rows, &[]);
    let is_in_doubt = |source: &Source| source.archive.is_none() && ALIASES.contains(&source.suite.as_str());
    if mirror(&sources, DEBIAN).is_some() || !sources.iter().any(is_in_doubt) {
        return Ok(sources);
    }
    // The indexes that apt has downloaded name their origin. Reading them is slow, so this is the last resort.
    let origins = targets(&["--format", "$(REPO_URI) $(ORIGIN)"]).unwrap_or_default();
    Ok(parse(&rows, &origins.lines().filter_map(|line| line.strip_suffix(" Debian")).collect::<Vec<_>>()))
}

/// `debian_urls` are known to be mirrors of Debian.
fn parse(text: &str, debian_urls: &[&str]) -> Vec<Source> {
    let rows: BTreeSet<[&str; 3]> =
        text.lines().filter_map(|line| line.split_whitespace().collect::<Vec<_>>().try_into().ok()).collect();
    // A vendor may name its suite after Ubuntu's too, but it has no `-updates` and no `universe`.
    let ubuntu: BTreeSet<_> = (rows.iter())
        .filter(|[_, suite, component]| {
            let pocket = suite.ends_with("-updates") || suite.ends_with("-security");
            debian_archive(suite).is_none() && (pocket || matches!(*component, "universe" | "restricted"))
        })
        .map(|[url, ..]| *url)
        .collect();
    // Many vendors call their suite `stable`, so such a name needs more evidence.
    let is_debian = |url: &str| {
        let is_debians_host = |url: url::Url| url.domain().is_some_and(|host| host.ends_with(".debian.org"));
        let shows_debian = |[other, suite, component]: &[&str; 3]| {
            *other == url
                && debian_archive(suite).is_some()
                && (suite.contains('-') || component.starts_with("non-free"))
        };
        debian_urls.contains(&url) || url.parse().is_ok_and(is_debians_host) || rows.iter().any(shows_debian)
    };
    let sources = rows.iter().map(|&[url, suite, component]| {
        let is_debian_component = matches!(component, "main" | "contrib" | "non-free" | "non-free-firmware");
        let debian =
            debian_archive(suite).filter(|_| is_debian_component && (!ALIASES.contains(&suite) || is_debian(url)));
        let archive = debian.or(ubuntu.contains(url).then_some(UBUNTU));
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
    (CODENAMES.contains(&release) || ALIASES.contains(&release)).then_some(archive)
}

/// Returns the archive that has a recipe's `suite`.
pub fn archive_of(suite: &str) -> &'static str {
    debian_archive(suite).unwrap_or(DEBIAN)
}

/// Returns the likeliest mirror of `archive`. A vendor's `bookworm main` seldom has updates, or lies in a folder that is
/// named after the archive.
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
        let sources = parse(MIXED, &[]);
        assert_eq!(mirror(&sources, DEBIAN), Some("http://m.invalid/debian/"));
        assert_eq!(mirror(&sources, DEBIAN_SECURITY), Some("http://m.invalid/safe/"));
        assert_eq!(mirror(&sources, UBUNTU), Some("http://u.invalid/ubuntu/"));
        assert_eq!(sources.iter().filter(|source| source.archive.is_none()).count(), 3);
    }

    #[test]
    fn stable_is_debians_only_with_more_evidence() {
        let vendor = "http://v.invalid/debian/ stable main\n";
        assert_eq!(mirror(&parse(vendor, &[]), DEBIAN), None);
        assert!(mirror(&parse(vendor, &["http://v.invalid/debian/"]), DEBIAN).is_some());
        for (url, rest) in [
            ("http://m.invalid/", "stable-updates main"),
            ("http://m.invalid/", "testing non-free-firmware"),
            ("http://ftp.de.debian.org/debian/", "unstable main"),
        ] {
            assert_eq!(mirror(&parse(&format!("{vendor}{url} {rest}"), &[]), DEBIAN), Some(url));
        }
    }

    #[test]
    fn mutated_sources_never_give_a_field_that_could_add_another() {
        crate::fuzz::rounds(500, |rng| {
            for source in parse(&String::from_utf8_lossy(&rng.mutate(MIXED.as_bytes())), &[]) {
                assert!(![source.url, source.suite, source.component].concat().contains(char::is_whitespace));
            }
        });
    }
}
