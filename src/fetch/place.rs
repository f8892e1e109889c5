//! The places that may hold a file, and the search through them in order.

use std::fmt;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use url::Url;

use super::error::{Misses, NO_SUCH_FILE};
use super::receive::{Downloaded, Receiver, chunks};
use super::transfer::Expected;
use super::{Error, Fetcher, Result, debian};
use crate::derivation::Pin;
use crate::http::{Cause, redact};
use crate::limit;
use crate::watch::Watch;

/// `+` is escaped too, because S3 takes it for a space.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    Path(PathBuf),
    Url(String),
    /// A file on a mirror. Once the mirror fails to answer, it is skipped for the rest of the run.
    Mirrored {
        server: String,
        path: String,
    },
    /// A file of the host's own apt mirror, which apt may reach through its own proxy, password or transport.
    Apt {
        server: String,
        path: String,
    },
}

impl Place {
    pub fn of(url: &str) -> Self {
        local_path(url).map_or_else(|| Self::Url(url.into()), Self::Path)
    }

    /// `base` is a folder or a URL.
    pub fn under(base: &str, path: &str) -> Self {
        match folder_of(base) {
            Some(folder) => Self::Path(folder.join(path)),
            None => Self::Mirrored { server: base.into(), path: path.into() },
        }
    }

    pub fn is_available_offline(&self) -> bool {
        matches!(self, Self::Path(path) if path.is_file())
    }
}

pub fn local_path(url: &str) -> Option<PathBuf> {
    Url::parse(url).ok().filter(|url| url.scheme() == "file")?.to_file_path().ok()
}

/// The folder that a mirror's path or `file:` URL names.
pub fn folder_of(mirror: &str) -> Option<PathBuf> {
    local_path(mirror).or_else(|| (!mirror.contains("://")).then(|| mirror.into()))
}

/// Appends `path` to the server's URL. A query, which may hold a token, stays at the end.
fn join(server: &str, path: &str) -> String {
    let (base, query) = server.split_at(server.find('?').unwrap_or(server.len()));
    format!("{}/{}{query}", base.trim_end_matches('/'), utf8_percent_encode(path, ESCAPED))
}

/// apt expects the path unescaped, as the index gives it.
fn apt_url(server: &str, path: &str) -> String {
    format!("{}/{path}", server.trim_end_matches('/'))
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Path(path) => path.display().fmt(f),
            Self::Url(url) => redact(url).fmt(f),
            Self::Apt { server, path } => redact(&apt_url(server, path)).fmt(f),
            Self::Mirrored { server, path } => redact(&join(server, path)).fmt(f),
        }
    }
}

/// Tries each place in order. Returns the first success, or an error that lists every failure.
pub fn search<P, T>(
    places: impl IntoIterator<Item = P>,
    watch: &Watch,
    mut attempt: impl FnMut(P) -> Result<T>,
) -> Result<T> {
    let mut misses = Misses::default();
    for place in places {
        if let Some(found) = misses.note(attempt(place))? {
            for place in misses.mismatches() {
                watch.warn(format!("{place} does not match the pin; another place did"));
            }
            return Ok(found);
        }
    }
    Err(misses.into())
}

impl Fetcher<'_> {
    /// Downloads or copies the file to the store's file system, and checks it against the pin.
    pub(super) fn get(&self, place: &Place, pin: Option<&Pin>, watch: &Watch) -> Result<Downloaded> {
        let send = |request| Ok(self.client.send(&request, watch)?);
        let expected = Expected { pin, size: None, limit: &limit::DOWNLOAD_SIZE };
        match place {
            Place::Path(path) => self.copy(path, pin, watch)?.check_pin(pin, place),
            _ if self.options.offline => Err(Error::Offline(place.to_string())),
            Place::Url(url) => self.download(url, expected, &send, watch),
            Place::Mirrored { server, .. } | Place::Apt { server, .. } if self.down.lock().contains(server) => {
                Err(Error::miss(place, "not tried, because the server failed earlier"))
            }
            Place::Apt { server, path } => {
                let outcome = self.download_with_apt(&apt_url(server, path), pin, watch);
                if outcome.as_ref().is_err_and(debian::got_no_answer) {
                    self.mark_down(server, "apt cannot reach it", watch);
                }
                outcome?.check_pin(pin, place)
            }
            Place::Mirrored { server, path } => {
                let answered = std::cell::Cell::new(false);
                let send = |request| send(request).inspect(|_| answered.set(true));
                let outcome = self.download(&join(server, path), expected, &send, watch);
                if let Err(Error::Http(error)) = &outcome
                    && matches!(error.cause, Cause::Connection(_) | Cause::Stalled(_) | Cause::Tls(_))
                    && !answered.get()
                {
                    self.mark_down(server, &error.cause, watch);
                }
                outcome
            }
        }
    }

    fn mark_down(&self, server: &str, why: impl fmt::Display, watch: &Watch) {
        if self.down.lock().insert(server.into()) {
            watch.warn(format!("{} is left out of this run: {why}", redact(server)));
        }
    }

    pub(super) fn copy(&self, path: &Path, pin: Option<&Pin>, watch: &Watch) -> Result<Downloaded> {
        let unreadable = |error: std::io::Error| match error.kind() {
            ErrorKind::NotFound => Error::miss(path.display(), NO_SUCH_FILE),
            _ => Error::miss(path.display(), error),
        };
        // Check the type first, because opening a FIFO would block.
        let metadata = path.metadata().map_err(unreadable)?;
        if !metadata.is_file() {
            return Err(Error::miss(path.display(), "not a file").with_hint("a source takes a folder with `path`"));
        }
        limit::DOWNLOAD_SIZE.check(metadata.len())?;
        let origin = std::fs::File::open(path).map_err(unreadable)?;
        let scratch = self.store.scratch()?;
        let mut receiver = Receiver::open(&scratch.path().join("bytes"), pin, watch)?;
        watch.begin(0, metadata.len());
        for chunk in chunks(&origin) {
            receiver.add(&chunk.map_err(unreadable)?, watch)?;
        }
        Ok(receiver.finish().with_scratch(scratch))
    }
}
