//! A request, and the policy for retrying it.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use hyper::body::{Body, Bytes, Frame, SizeHint};

use super::{Method, StallTimer};

/// drv gives up on a server that asks for a longer wait than this.
const MAX_PAUSE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug)]
pub struct RetryPolicy {
    /// How long a transfer may make no progress. A slow but steady transfer has no time-out.
    pub stall: Duration,
    /// How often a request is made in all, when the connection fails or the reply is 408, 429 or 5xx.
    pub tries: u32,
    /// How long after the first try another may still begin.
    pub window: Duration,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self { stall: Duration::from_secs(30), tries: 4, window: Duration::MAX }
    }
}

impl RetryPolicy {
    /// Returns the wait before the next try, or `None` to give up. `asked` is the server's `Retry-After`.
    pub fn pause(&self, failures: u32, asked: Option<Duration>) -> Option<Duration> {
        let backoff = Duration::from_millis(100) * 3_u32.pow(failures.clamp(1, 6) - 1);
        Some(asked.unwrap_or(backoff)).filter(|&pause| failures < self.tries && pause <= MAX_PAUSE)
    }
}

#[derive(Clone)]
pub struct Request {
    pub(super) method: Method,
    pub(super) url: String,
    pub(super) headers: Vec<(&'static str, String)>,
    pub(super) authorization: Option<String>,
    pub(super) anonymous: bool,
    pub(super) retry_policy: RetryPolicy,
    body: Option<Bytes>,
}

impl Request {
    pub fn new(method: Method, url: impl Into<String>) -> Self {
        let retry_policy = RetryPolicy::default();
        Self {
            method,
            url: url.into(),
            headers: Vec::new(),
            authorization: None,
            anonymous: false,
            retry_policy,
            body: None,
        }
    }

    pub fn get(url: impl Into<String>) -> Self {
        Self::new(Method::GET, url)
    }

    pub fn header(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    /// Overrides the URL's login and `.netrc`, even with `None`. The value is sent only to the request's own origin.
    pub fn authorization(self, authorization: Option<String>) -> Self {
        Self { anonymous: authorization.is_none(), authorization, ..self }
    }

    pub fn body(self, bytes: impl Into<Bytes>) -> Self {
        Self { body: Some(bytes.into()), ..self }
    }

    pub fn retry_policy(self, retry_policy: RetryPolicy) -> Self {
        Self { retry_policy, ..self }
    }

    pub(super) fn upload(&self, timer: &StallTimer) -> Option<reqwest::Body> {
        self.body.clone().map(|left| reqwest::Body::wrap(Upload { left, timer: timer.clone() }))
    }
}

/// A body that is sent in chunks. Each chunk resets the stall timer, so a slow upload does not time out.
struct Upload {
    left: Bytes,
    timer: StallTimer,
}

impl Body for Upload {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        self.timer.reset();
        let count = self.left.len().min(64 << 10);
        Poll::Ready((count > 0).then(|| Ok(Frame::data(self.left.split_to(count)))))
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.left.len() as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_are_bounded_in_number_and_in_length() {
        let pause =
            |failures, asked: Option<u64>| RetryPolicy::default().pause(failures, asked.map(Duration::from_secs));
        let backoff: Vec<_> = (1..=4).map(|failures| pause(failures, None).map(|pause| pause.as_millis())).collect();
        assert_eq!(backoff, [Some(100), Some(300), Some(900), None]);
        assert_eq!(pause(1, Some(7)), Some(Duration::from_secs(7)));
        assert_eq!(pause(1, Some(3600)), None);
    }
}
