//! Why a request failed, in words that hold no credentials.

use std::time::Duration;

use reqwest::StatusCode;

use super::redact;
use crate::limit::show_duration;
use crate::watch::Interrupted;

#[derive(Debug, thiserror::Error)]
#[error("{url}: {cause}")]
pub struct Error {
    pub url: String,
    pub cause: Cause,
}

#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error("not a usable request: {0}")]
    Malformed(String),
    #[error("{0}")]
    Connection(String),
    #[error("TLS failed: {0}")]
    Tls(String),
    #[error("stalled for {}", show_duration(*.0))]
    Stalled(Duration),
    #[error("too many redirects")]
    Redirects,
    #[error("HTTP {0}")]
    Status(StatusCode),
    #[error(transparent)]
    Interrupted(#[from] Interrupted),
}

impl Error {
    pub(super) fn new(url: &str, cause: Cause) -> Self {
        Self { url: redact(url), cause }
    }

    pub fn hint(&self) -> Option<String> {
        let hint = match &self.cause {
            Cause::Tls(_) => "if a company's own authority signs this host, name its certificate in `SSL_CERT_FILE`",
            Cause::Connection(_) | Cause::Stalled(_) => "check the network; behind a proxy, set `HTTPS_PROXY`",
            Cause::Status(StatusCode::UNAUTHORIZED) => "put this host's login and password in `~/.netrc`",
            Cause::Status(StatusCode::PROXY_AUTHENTICATION_REQUIRED) => {
                "put the proxy's login in its URL, as in `HTTP_PROXY=http://USER:PASSWORD@HOST:PORT`"
            }
            _ => return None,
        };
        Some(hint.into())
    }
}

impl Cause {
    /// Whether a retry of the same request may succeed.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Connection(_) | Self::Stalled(_) => true,
            // These statuses are permanent. Any 5xx that HTTP does not define counts as a 500.
            Self::Status(status) if matches!(status.as_u16(), 501 | 505..=508 | 510 | 511) => false,
            Self::Status(status) => matches!(status.as_u16(), 408 | 429 | 500..),
            _ => false,
        }
    }
}

impl From<reqwest::Error> for Cause {
    fn from(error: reqwest::Error) -> Self {
        let malformed = error.is_builder();
        let error = error.without_url();
        match root(&error) {
            reason if malformed => Self::Malformed(reason),
            // rustls's error is wrapped in two `io::Error`s that do not expose it as a source, so its text is matched.
            reason if reason.contains("certificate") => Self::Tls(reason),
            reason => Self::Connection(reason),
        }
    }
}

/// Returns the innermost cause. The outer errors say only "error sending request".
pub(super) fn root(error: &(dyn std::error::Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), root)
}
