//! Errors of caches, classified by whether the cache or this machine is at fault.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use super::backend::TOKEN_VARIABLE;
use super::format::printable;
use crate::limit::Exceeded;
use crate::tree::TreePath;
use crate::watch::Interrupted;
use crate::{http, store};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error(transparent)]
    Interrupted(#[from] Interrupted),
    #[error("`{url}` is not a cache's URL: {why}")]
    Url { url: String, why: String },
    #[error("S3's settings are not usable: {0}")]
    S3Settings(String),
    #[error("`{0}` is not a public key")]
    PublicKey(String),
    #[error("{origin} is not a secret key{}", if *.is_public { ", but a public one" } else { "" })]
    SecretKey { origin: String, is_public: bool },
    #[error("`{0}` cannot name a key")]
    KeyName(String),
    #[error("`{}` already exists, and a key is never overwritten", .0.display())]
    KeyExists(PathBuf),
    #[error("`{}` holds no token", .0.display())]
    Token(PathBuf),
    #[error("{0}")]
    Tls(String),
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),

    /// The cache's directory failed. [`Error::Io`] is for failures of this machine's own files.
    #[error("{0}")]
    Directory(io::Error),
    #[error(transparent)]
    Http(http::Error),
    #[error("{request} was answered with HTTP {status}{detail}")]
    Status { request: String, status: u16, detail: String, s3: bool },
    #[error("it sent a web page in place of `{0}`")]
    WebPage(String),
    #[error("`{key}` {why}")]
    Damaged { key: String, why: String },
    #[error(transparent)]
    Limit(#[from] Exceeded),
    #[error("`{0}` holds no cache")]
    NoCache(String),
    #[error("`{0}` does not list its files")]
    Unlisted(String),
    #[error("another `drv cache gc` is at work on this cache")]
    Collecting,
    #[error("the collection could not show pushers that it is at work, and has stopped")]
    GcLockLost,
}

impl From<http::Error> for Error {
    fn from(error: http::Error) -> Self {
        match error.cause {
            http::Cause::Interrupted(stop) => stop.into(),
            _ => Self::Http(error),
        }
    }
}

impl Error {
    pub(super) fn damaged(key: &str, why: impl ToString) -> Self {
        Self::Damaged { key: key.into(), why: why.to_string() }
    }

    pub(super) fn wrong_bytes(manifest: &str, path: &TreePath) -> Self {
        Self::damaged(manifest, printable(&format!("has wrong bytes for `{path}`")))
    }

    /// Returns whether one file of the cache is at fault, while the others may be sound.
    pub(super) fn is_damage(&self) -> bool {
        matches!(self, Self::Damaged { .. } | Self::Limit(_))
    }

    /// Returns whether the cache as a whole has failed.
    pub(super) fn is_outage(&self) -> bool {
        matches!(
            self,
            Self::Directory(_) | Self::Http(_) | Self::Status { .. } | Self::WebPage(_) | Self::S3Settings(_)
        )
    }

    /// Returns whether an outage may end by itself. A refused login or a wrong URL does not.
    pub(super) fn may_pass(&self) -> bool {
        match self {
            Self::Status { status, .. } => matches!(status, 408 | 429 | 500..),
            Self::Http(error) => error.cause.is_transient(),
            Self::Directory(error) => error.kind() != io::ErrorKind::PermissionDenied,
            _ => false,
        }
    }

    pub fn hint(&self) -> Option<String> {
        let hint = match self {
            Self::Store(error) => return error.hint(),
            Self::Http(error) => return error.hint(),
            Self::Url { .. } => "write `file:///srv/cache`, `https://cache.example.org` or `s3://bucket/prefix`",
            Self::PublicKey(_) => "a public key is the `NAME:BASE64` line that `drv key generate` printed",
            Self::SecretKey { .. } => "a secret key is the file that `drv key generate NAME --out FILE` wrote",
            Self::KeyName(_) => "use up to 64 letters, digits and `.`, `_`, `-`, `@`, as in `ci.example.org-1`",
            Self::KeyExists(_) => {
                "choose another file with `--out`; `drv key public FILE` prints that one's public key"
            }
            Self::Token(_) => "a token is one line with no spaces; `openssl rand -hex 32` makes a good one",
            Self::Tls(_) => "give PEM files: the server's certificate before its chain, and its unencrypted key",
            Self::Listen(..) => "choose another address or port with `--listen`",
            Self::Status { status, s3: true, detail, .. }
                if matches!(status, 401 | 403) || detail.contains("Token") =>
            {
                "check the credentials in `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`, or in `AWS_PROFILE`; for SSO \
                 or a role, `aws configure export-credentials --format env` prints them"
            }
            Self::Status { status: 301 | 400 | 404, s3: true, .. } => {
                "check the bucket's name, and its region and endpoint, as in `s3://bucket?region=eu-west-1`"
            }
            Self::Status { status: 401 | 403, .. } => {
                return Some(format!(
                    "check the credentials: give the token to write in `{TOKEN_VARIABLE}`; one to read is this host's password in `~/.netrc`"
                ));
            }
            Self::Status { status: 301..=303, .. } => {
                "an upload cannot follow this redirect: name the URL that it leads to"
            }
            Self::Status { status: 405 | 501, .. } => "this server is read-only; `drv serve --write-token-file` is not",
            Self::Status { status: 413, .. } => "let the server take uploads of 64 MiB",
            Self::Status { status: 507, .. } => "the cache's disk is full; `drv cache gc --max-size` makes room",
            Self::WebPage(_) => "check the URL, and whether a proxy or a login page stands before it",
            Self::Damaged { .. } => "`drv cache verify --repair` and another push mend a cache",
            Self::NoCache(_) => "check the URL; `drv push` makes a cache",
            Self::Unlisted(_) => "run this on the server's directory, or through `drv serve` or S3",
            Self::Collecting => "try again when it has ended; one that was killed is forgotten after two minutes",
            Self::GcLockLost => "the cache is sound; run it again",
            _ => return None,
        };
        Some(hint.into())
    }
}
