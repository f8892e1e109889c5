//! The storage behind a cache: a directory, a web server or an S3 bucket.

mod directory;
mod s3;
mod web;

pub use directory::Directory;

use std::ops::Range;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use url::Url;

use super::format::{self, Manifest};
use super::{Error, PublicKey, Result};
use crate::http::{self, Client};
use crate::watch::Watch;
use web::{Site, Web};

/// This variable's token is sent only to the cache that is written to, never to those that are only read.
pub const TOKEN_VARIABLE: &str = "DRV_PUSH_TOKEN";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListedFile {
    pub key: String,
    pub size: u64,
    /// The time is by the cache's own clock, in milliseconds since 1970.
    pub modified: Option<u64>,
}

/// A file's contents, and when it was written.
pub struct Dated<T> {
    pub value: T,
    pub modified: Option<u64>,
}

/// Storage in which writes are atomic, and visible to every later read. `None` means that a file is absent.
pub trait Backend: Send + Sync {
    /// Reads a whole file of at most [`crate::limit::REPLY_SIZE`].
    fn read(&self, key: &str, watch: &Watch) -> Result<Option<Dated<Vec<u8>>>>;

    /// Reads part of a file. The result is shorter than `range` only if the file ends first.
    fn read_range(&self, key: &str, range: Range<u64>, watch: &Watch) -> Result<Option<Vec<u8>>>;

    fn stat(&self, key: &str, watch: &Watch) -> Result<Option<ListedFile>>;

    fn write(&self, key: &str, bytes: Vec<u8>, watch: &Watch) -> Result<()>;

    fn delete(&self, key: &str, watch: &Watch) -> Result<()>;

    /// Lists every file that [`format::is_key`] accepts. Only upkeep needs this.
    fn list(&self, watch: &Watch) -> Result<Vec<ListedFile>>;

    /// Returns the latest refusal that was treated as an absent file. A bucket without list rights answers that way.
    fn take_refusal(&self) -> Option<Error> {
        None
    }
}

impl dyn Backend + '_ {
    pub fn manifest(&self, key: &str, watch: &Watch) -> Result<Option<Dated<Manifest>>> {
        let Some(Dated { value, modified }) = self.read(key, watch)? else { return Ok(None) };
        Ok(Some(Dated { value: Manifest::unseal(key, &value)?, modified }))
    }

    pub fn signers(&self, watch: &Watch) -> Result<Option<Vec<PublicKey>>> {
        Ok(self.read(format::SIGNERS, watch)?.map(|file| format::parse_signers(&file.value)))
    }
}

/// Allocates a buffer for a range. glibc keeps freed blocks under 32 MiB in each thread's arena, and a large pull has
/// many threads. It returns larger blocks to the kernel at once, and their untouched pages cost nothing.
fn buffer(size: u64) -> Vec<u8> {
    Vec::with_capacity(if size < 1 << 20 { size } else { size.max(32 << 20) } as usize)
}

fn dated(time: Option<SystemTime>) -> Option<u64> {
    time.map(format::millis)
}

/// A reader can use another cache or build, so it gives up soon. A writer has no alternative, and retries for longer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Reader,
    Writer,
}

enum Location {
    Directory(Directory),
    Server(Url),
    Bucket(s3::Address),
}

fn is_path(text: &str) -> bool {
    matches!(text.split('/').next(), Some("" | "." | "..")) && !text.is_empty()
}

fn locate(text: &str) -> Result<Location> {
    let bad = |why: String| Error::Url { url: http::redact(text.trim()), why };
    let text = text.trim();
    if is_path(text) {
        return Ok(Location::Directory(Directory::new(text.into())));
    }
    let url = Url::parse(text).map_err(|error| match error {
        url::ParseError::RelativeUrlWithoutBase => {
            bad("it has no scheme, and a directory starts with `/` or `./`".into())
        }
        error => bad(error.to_string()),
    })?;
    match url.scheme() {
        "s3" => s3::Address::parse(&url).map(Location::Bucket).map_err(bad),
        _ if url.query().or(url.fragment()).is_some() => Err(bad("write `?` as `%3F` and `#` as `%23`".into())),
        "file" => match url.to_file_path() {
            Ok(path) => Ok(Location::Directory(Directory::new(path))),
            Err(()) => Err(bad("`file://` takes an absolute path, which makes three slashes".into())),
        },
        "http" | "https" => Ok(Location::Server(url)),
        scheme => Err(bad(format!("`{scheme}:` is not `file:`, `http:`, `https:` or `s3:`"))),
    }
}

/// Checks a cache's URL, and returns a form that names the same cache from any directory.
pub fn full_url(text: &str) -> Result<String> {
    let text = text.trim();
    locate(text)?;
    Ok(if is_path(text) { std::path::absolute(text)?.display().to_string() } else { text.into() })
}

/// Opens a cache without sending any request.
pub fn open(url: &str, role: Role, client: &Client) -> Result<Box<dyn Backend>> {
    let mut client = client.clone();
    let site = match locate(url)? {
        Location::Directory(directory) => {
            if role == Role::Writer {
                crate::store::refuse_inside_store(&directory.root().join(crate::cache::format::PROBE))?;
            }
            return Ok(Box::new(directory));
        }
        Location::Server(base) => {
            Site::Server { base, token: variable(TOKEN_VARIABLE).filter(|_| role == Role::Writer) }
        }
        Location::Bucket(address) => {
            let bucket = address.resolve(variable)?;
            if let Some(bundle) = &bucket.ca_bundle {
                let unusable = |why| Error::S3Settings(format!("the CA bundle `{}`: {why}", bundle.display()));
                client = Client::trusting_only(bundle).map_err(unusable)?;
            }
            Site::Bucket(Box::new(bucket))
        }
    };
    Ok(Box::new(Web::new(site, role, client)))
}

/// Reads a variable. An empty one counts as unset, since CI systems set a hidden secret to the empty string.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// Returns whether the cache can be reached without a network.
pub fn is_local(url: &str) -> Result<bool> {
    Ok(matches!(locate(url)?, Location::Directory(_)))
}
