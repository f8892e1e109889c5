//! Resolves package names to the files of a lock, with the hashes that the signed indexes give.

use std::collections::BTreeSet;
use std::fmt::Write;

use percent_encoding::percent_decode_str;

use super::apt::PrivateApt;
use super::sources::archive_of;
use super::update::{IndexKind, KEY_HINT, Suite};
use super::{TIME_FORMAT, base, mirror_hint};
use crate::fetch::place::search;
use crate::fetch::{Error, Fetcher, Result, program};
use crate::http::redact;
use crate::tree::{Dir, Source};
use crate::watch::Watch;

pub struct PackageQuery<'a> {
    /// The suite is ignored if `base` has sources of its own.
    pub suite: String,
    pub packages: Vec<String>,
    pub snapshot: Option<String>,
    /// The image that the packages go on top of.
    pub base: Option<(&'a Dir, &'a dyn Source)>,
}

pub struct Resolved {
    /// The time that was asked for, or else the date of the index that lists the files.
    pub snapshot: String,
    pub files: Vec<ResolvedFile>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct ResolvedFile {
    pub name: String,
    pub version: String,
    pub archive: String,
    pub path: String,
    pub size: u64,
    pub sha256: String,
}

/// An archive, a suite and a component.
type Index = (&'static str, String, String);

/// An archive, and the URL at which apt read it.
type Base = (&'static str, String);

fn main_of(suite: &str) -> BTreeSet<Index> {
    BTreeSet::from([(archive_of(suite), suite.into(), "main".into())])
}

impl Fetcher<'_> {
    pub fn resolve_packages(&self, query: &PackageQuery, watch: &Watch) -> Result<Resolved> {
        let mut apt = PrivateApt::new(self, watch)?;
        let mut indexes = BTreeSet::new();
        if let Some(image) = query.base {
            let sources = base::adopt(&apt, image, watch)?;
            indexes.extend(sources.into_iter().filter_map(|it| Some((it.archive?, it.suite, it.component))));
        }
        if indexes.is_empty() {
            indexes = main_of(&query.suite);
        }
        let (snapshot, bases) =
            self.read_indexes(&mut apt, IndexKind::Packages, &indexes, query.snapshot.as_deref(), watch)?;

        // A lock can add packages to an image and replace them, but it cannot remove any.
        let arguments = ["install", "--no-remove", "--"].into_iter().chain(query.packages.iter().map(String::as_str));
        Ok(Resolved { snapshot, files: choose(&apt, arguments, &indexes, &bases, watch)? })
    }

    /// Resolves binary packages without their dependencies.
    pub fn resolve_debs(&self, packages: &BTreeSet<String>, suite: &str, watch: &Watch) -> Result<Resolved> {
        let mut apt = PrivateApt::new(self, watch)?;
        let indexes = main_of(suite);
        let (snapshot, bases) = self.read_indexes(&mut apt, IndexKind::Packages, &indexes, None, watch)?;
        let arguments = ["download", "--"].into_iter().chain(packages.iter().map(String::as_str));
        Ok(Resolved { snapshot, files: choose(&apt, arguments, &indexes, &bases, watch)? })
    }

    pub fn resolve_source(&self, package: &str, suite: &str, watch: &Watch) -> Result<Resolved> {
        let mut apt = PrivateApt::new(self, watch)?;
        let indexes = main_of(suite);
        let (snapshot, bases) = self.read_indexes(&mut apt, IndexKind::Sources, &indexes, None, watch)?;
        let mut files = choose(&apt, ["source", "--only-source", "--", package], &indexes, &bases, watch)?;

        // The file names lack the version's epoch, so the version is read from the index.
        let name = package.split('=').next().unwrap_or(package);
        let shown =
            program::run(apt.command("apt-cache").args(["showsrc", "--only-source", "--", name]), suite, watch)?;
        let shown = String::from_utf8_lossy(&shown);
        let chosen = shown.split("\n\n").find(|stanza| files.iter().all(|file| stanza.contains(&file.sha256)));
        let version = chosen.and_then(|stanza| stanza.lines().find_map(|line| line.strip_prefix("Version: ")));
        let version = version.ok_or_else(|| Error::miss(suite, format!("apt gives no version for `{name}`")))?;
        for file in &mut files {
            file.name = name.into();
            file.version = version.into();
        }
        Ok(Resolved { snapshot, files })
    }

    /// Lists the URLs that may have an archive's current indexes.
    fn index_mirrors(&self, archive: &str, watch: &Watch) -> Vec<String> {
        let mut mirrors: Vec<_> = match self.options.archives.get(archive) {
            Some(mirrors) => mirrors.iter().map(|mirror| as_url(mirror)).collect(),
            None => self.host_mirror(archive, watch).map(String::from).into_iter().collect(),
        };
        mirrors.extend(self.public_mirrors(archive).map(as_url));
        mirrors
    }

    /// Reads the indexes from the snapshot archive if a time is asked for. Otherwise it tries each mirror in turn, and
    /// today's snapshot last. Returns the time for the lock, and where each archive was read.
    fn read_indexes(
        &self,
        apt: &mut PrivateApt,
        kind: IndexKind,
        indexes: &BTreeSet<Index>,
        asked: Option<&str>,
        watch: &Watch,
    ) -> Result<(String, Vec<Base>)> {
        let archives: BTreeSet<_> = indexes.iter().map(|(archive, ..)| *archive).collect();
        let dated = asked.filter(|time| archives.iter().all(|archive| self.snapshot(archive, time).is_some()));
        if let (Some(time), None) = (asked, dated) {
            watch.warn(format!("the snapshot archive is off, so the packages are today's and not those of {time}"));
        }
        let time = dated.map_or_else(|| jiff::Timestamp::now().strftime(TIME_FORMAT).to_string(), String::from);
        let mut choices = Vec::new();
        for archive in archives {
            let mut urls = if dated.is_some() { Vec::new() } else { self.index_mirrors(archive, watch) };
            urls.extend(self.snapshot(archive, &time).as_deref().map(as_url));
            if urls.is_empty() {
                return Err(Error::refused(
                    format!("no mirror of the `{archive}` archive is known"),
                    mirror_hint(archive),
                ));
            }
            choices.push((archive, urls));
        }

        let rounds = choices.iter().map(|(_, urls)| urls.len()).max().unwrap_or(0);
        let mut try_round = |round: usize| {
            let pick = |(archive, urls): &(_, Vec<String>)| (*archive, urls[round.min(urls.len() - 1)].clone());
            let bases: Vec<Base> = choices.iter().map(pick).collect();
            let place = bases.iter().map(|(_, url)| redact(url)).collect::<Vec<_>>().join(" and ");
            if self.options.offline && !bases.iter().all(|(_, url)| url.starts_with("file:")) {
                return Err(Error::miss(place, "not tried, because drv is offline"));
            }
            let suites = suites_at(&bases, indexes);
            apt.update(&suites, kind, dated.is_some(), &place, watch)?;
            Ok(suites.iter().map(|suite| (suite.archive, apt.url_of(suite))).collect())
        };
        let bases = self.retry_while_busy(watch, || search(0..rounds, watch, &mut try_round));
        let bases = bases.map_err(|error| match error.hint().as_deref() {
            Some(KEY_HINT) => error,
            _ if self.options.offline => error.with_hint("run `drv lock` online"),
            _ => error.with_hint("check the suite's name, or name another mirror under `[archives]`"),
        })?;
        // A mirror may be behind, so the present time could name a snapshot that no longer has these versions.
        match (dated, apt.index_date()) {
            (None, Some(date)) => Ok((date.strftime(TIME_FORMAT).to_string(), bases)),
            _ => Ok((time, bases)),
        }
    }
}

/// Groups the indexes by suite, with the URL that `bases` gives for each archive.
fn suites_at(bases: &[Base], indexes: &BTreeSet<Index>) -> Vec<Suite> {
    let mut suites = Vec::<Suite>::new();
    for &(archive, ref url) in bases {
        for (_, name, component) in indexes.iter().filter(|index| index.0 == archive) {
            match suites.last_mut() {
                Some(last) if last.archive == archive && last.name == *name => last.components.push(component.clone()),
                _ => suites.push(Suite {
                    archive,
                    url: url.clone(),
                    name: name.clone(),
                    components: vec![component.clone()],
                }),
            }
        }
    }
    suites
}

/// Turns a URL or a folder into one word for `sources.list`.
fn as_url(mirror: &str) -> String {
    let folder = || url::Url::from_file_path(std::path::absolute(mirror).ok()?).ok();
    url::Url::parse(mirror).ok().or_else(folder).map_or_else(|| mirror.into(), String::from)
}

/// Returns the files that `apt-get` would download.
fn choose<'a>(
    apt: &PrivateApt,
    arguments: impl IntoIterator<Item = &'a str>,
    indexes: &BTreeSet<Index>,
    bases: &[Base],
    watch: &Watch,
) -> Result<Vec<ResolvedFile>> {
    let suites: BTreeSet<_> = indexes.iter().map(|(_, suite, _)| suite.as_str()).collect();
    let place = format!("apt, in {}", Vec::from_iter(suites).join(", "));
    // apt explains a conflict on its standard output.
    let mut printed = String::new();
    let mut apt_get = apt.command("apt-get");
    apt_get.args(["-q", "-y", "--print-uris"]).args(arguments);
    let read = |output: &mut _| Ok(std::io::Read::read_to_string(output, &mut printed)?);
    if let Err(mut error) = program::stream(&mut apt_get, &place, std::time::Duration::MAX, watch, read) {
        if let Error::Miss { why, .. } = &mut error {
            let details = printed.lines().skip_while(|line| !line.starts_with("The following packages"));
            for line in details.take(20) {
                _ = write!(why, "\n  {line}");
            }
        }
        return Err(
            error.with_hint("check each package's name and the suite; a source goes by its source package's name")
        );
    }
    let rows = printed.lines().filter(|line| line.starts_with('\''));
    let unusable = |row| Error::miss(&place, format!("no pool file with a SHA-256 is given in {}", redact(row)));
    rows.map(|row| parse_row(row, bases).ok_or_else(|| unusable(row))).collect()
}

/// Parses `'URL' NAME_VERSION_ARCHITECTURE.deb SIZE SHA256:HEX`.
fn parse_row(row: &str, bases: &[Base]) -> Option<ResolvedFile> {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    // apt rewrites URLs. It may drop a password, change an escape, or write `file:/` for `file:///`.
    let plain = |url: &str| {
        let url = percent_decode_str(&redact(url)).decode_utf8_lossy().into_owned();
        url.split_once(':').map(|(_, rest)| rest.trim_matches('/').to_owned())
    };
    let (url, rest) = row.strip_prefix('\'')?.rsplit_once("' ")?;
    let [file_name, size, hash] = rest.split_whitespace().collect::<Vec<_>>().try_into().ok()?;
    let url = plain(url)?;
    let under = |(archive, base): &Base| Some((*archive, url.strip_prefix(&plain(base)?)?.strip_prefix('/')?));
    let (archive, path) = bases.iter().filter_map(under).min_by_key(|(_, path)| path.len())?;
    let mut parts = file_name.split('_').map(decode);
    Some(ResolvedFile {
        name: parts.next()?,
        version: parts.next()?,
        archive: archive.into(),
        path: path.into(),
        size: size.parse().ok()?,
        sha256: crate::derivation::Pin::parse(Some(hash.strip_prefix("SHA256:")?), None).ok()?.hex(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row() -> (String, [Base; 2]) {
        let row = "'http://m.invalid/debian-security/pool/g%2b%2b_1.0_amd64.deb' g++_2%3a1.0_amd64.deb 7 SHA256:";
        let bases =
            [("debian", "http://m.invalid/debian"), ("debian-security", "http://me:pw@m.invalid/debian-security/")];
        (format!("{row}{}", "a".repeat(64)), bases.map(|(archive, url)| (archive, url.into())))
    }

    #[test]
    fn a_row_gives_the_epoch_and_a_path_with_no_host() {
        let (row, bases) = row();
        let file = parse_row(&row, &bases).unwrap();
        let fields = [&file.name, &file.version, &file.archive, &file.path];
        assert_eq!(fields, ["g++", "2:1.0", "debian-security", "pool/g++_1.0_amd64.deb"]);
        assert_eq!(parse_row(&row.replace("SHA256", "MD5Sum"), &bases), None);
    }

    #[test]
    fn a_mutated_row_is_refused_or_has_a_whole_hash() {
        let (row, bases) = row();
        crate::fuzz::rounds(500, move |rng| {
            let file = parse_row(&String::from_utf8_lossy(&rng.mutate(row.as_bytes())), &bases);
            assert!(file.is_none_or(|file| file.sha256.len() == 64));
        });
    }
}
