//! The distributions' own servers, and the `[snapshots]` settings that replace them or turn them off.

use std::collections::BTreeMap;

use super::sources::{DEBIAN, DEBIAN_SECURITY, UBUNTU};

#[derive(Clone, Copy, PartialEq)]
pub enum Service {
    /// The main mirror, which is fast and has the current releases.
    Mirror,
    /// The archive that a release moves to when its support ends.
    Old,
    /// The snapshot archive, which has every file but is slow and limits its rate.
    Snapshot,
}

impl Service {
    fn key(self) -> &'static str {
        match self {
            Self::Mirror => "mirror",
            Self::Old => "old",
            Self::Snapshot => "snapshot",
        }
    }

    /// Files are checked by hash and indexes by signature. So the mirrors use plain HTTP, as apt does by default.
    fn default_url(self, archive: &str) -> Option<&'static str> {
        Some(match (archive, self) {
            (DEBIAN, Self::Mirror) => "http://ftp.debian.org/debian",
            (DEBIAN, Self::Old) => "http://archive.debian.org/debian",
            (DEBIAN, Self::Snapshot) => "https://snapshot.debian.org/archive/debian",
            (DEBIAN_SECURITY, Self::Mirror) => "http://security.debian.org/debian-security",
            (DEBIAN_SECURITY, Self::Old) => "http://archive.debian.org/debian-security",
            (DEBIAN_SECURITY, Self::Snapshot) => "https://snapshot.debian.org/archive/debian-security",
            (UBUNTU, Self::Mirror) => "http://archive.ubuntu.com/ubuntu",
            (UBUNTU, Self::Old) => "http://old-releases.ubuntu.com/ubuntu",
            (UBUNTU, Self::Snapshot) => "https://snapshot.ubuntu.com/ubuntu",
            _ => return None,
        })
    }

    /// Returns the service's URL, or `None` if it is off.
    ///
    /// The key `ARCHIVE/SERVICE` sets one service. The key `ARCHIVE` sets the snapshot archive and turns the other two
    /// off, so that a site with a snapshot service of its own contacts no public server.
    pub fn url<'a>(self, archive: &str, settings: &'a BTreeMap<String, String>) -> Option<&'a str> {
        let own = settings.get(&format!("{archive}/{}", self.key()));
        let url = match (own, settings.get(archive).or_else(|| settings.get("*"))) {
            (Some(url), _) => url,
            (None, Some(url)) if self == Self::Snapshot => url,
            (None, Some(_)) => return None,
            (None, None) => return self.default_url(archive),
        };
        (url != "off").then(|| url.trim_end_matches('/'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hosts(settings: &[(&str, &str)]) -> Vec<String> {
        let settings = settings.iter().map(|&(key, url)| (key.into(), url.into())).collect();
        let urls = [Service::Mirror, Service::Old, Service::Snapshot].map(|service| service.url(DEBIAN, &settings));
        urls.into_iter().flatten().map(|url| url.split('/').nth(2).unwrap().into()).collect()
    }

    #[test]
    fn each_service_can_be_replaced_or_turned_off() {
        assert_eq!(hosts(&[("ubuntu", "off")]), ["ftp.debian.org", "archive.debian.org", "snapshot.debian.org"]);
        assert_eq!(hosts(&[("debian/mirror", "off")]), ["archive.debian.org", "snapshot.debian.org"]);
        assert_eq!(hosts(&[("debian/old", "http://o/"), ("debian/snapshot", "off")]), ["ftp.debian.org", "o"]);
        assert_eq!(hosts(&[("debian", "http://own/")]), ["own"]);
        assert!(hosts(&[("debian", "off")]).is_empty() && hosts(&[("*", "off")]).is_empty());
    }
}
