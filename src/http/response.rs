//! A server's reply, whose body is read as it is on the wire: nothing is decompressed.

use std::io::{self, Read};
use std::time::{Duration, SystemTime};

use hyper::body::{Buf, Bytes};
use url::Url;

use super::{Cause, Error, StallTimer};
use crate::watch::Watch;

pub struct Response {
    requested_url: String,
    reply: reqwest::Response,
    unread: Bytes,
    timer: StallTimer,
    watch: Watch,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Part {
    pub offset: u64,
    /// The length of the whole file, if the server knows it.
    pub whole: Option<u64>,
}

impl Part {
    /// Parses a `Content-Range` of the form `bytes FIRST-LAST/WHOLE`, where `WHOLE` may be `*`.
    fn parse(text: &str) -> Option<Self> {
        let (unit, rest) = text.split_once(' ')?;
        let (range, whole) = rest.trim().split_once('/')?;
        let (first, last) = range.split_once('-')?;
        let offset: u64 = first.parse().ok()?;
        let last: u64 = last.parse().ok()?;
        let whole = if whole == "*" { None } else { Some(whole.parse().ok()?) };
        let is_valid = unit.eq_ignore_ascii_case("bytes") && offset <= last && whole.is_none_or(|whole| last < whole);
        is_valid.then_some(Self { offset, whole })
    }
}

impl Response {
    pub(super) fn new(requested_url: &str, reply: reqwest::Response, timer: StallTimer, watch: &Watch) -> Self {
        Self { requested_url: requested_url.into(), reply, unread: Bytes::new(), timer, watch: watch.clone() }
    }

    pub fn status(&self) -> u16 {
        self.reply.status().as_u16()
    }

    /// The URL that answered, after any redirects.
    pub fn url(&self) -> &Url {
        self.reply.url()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers(name).next()
    }

    pub fn headers<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        self.reply.headers().get_all(name).into_iter().filter_map(|value| str::from_utf8(value.as_bytes()).ok())
    }

    /// The value of `Content-Length`.
    pub fn length(&self) -> Option<u64> {
        self.header("content-length")?.parse().ok()
    }

    pub fn date(&self, name: &str) -> Option<SystemTime> {
        httpdate::parse_http_date(self.header(name)?).ok()
    }

    /// Returns the body's position in the file, or `None` for a 206 without a valid byte range.
    pub fn part(&self) -> Option<Part> {
        match self.status() {
            206 => Part::parse(self.header("content-range")?),
            _ => Some(Part { offset: 0, whole: self.length() }),
        }
    }

    /// Turns any reply that does not hold the file into an error. That includes a 202 and a 204.
    pub fn success(self) -> Result<Self, Error> {
        match self.status() {
            200 | 203 | 206 => Ok(self),
            _ => Err(Error::new(&self.requested_url, Cause::Status(self.reply.status()))),
        }
    }

    /// Returns the next piece of the body without copying it, or `None` at the end.
    pub fn piece(&mut self) -> Result<Option<Bytes>, Error> {
        if !self.unread.is_empty() {
            return Ok(Some(std::mem::take(&mut self.unread)));
        }
        self.timer.wait(self.reply.chunk(), &self.watch).map_err(|cause| Error::new(&self.requested_url, cause))
    }

    pub fn is_transient(&self) -> bool {
        Cause::Status(self.reply.status()).is_transient()
    }

    pub fn retry_after(&self) -> Option<Duration> {
        let seconds = self.header("retry-after")?.parse().map(Duration::from_secs).ok();
        // A date is compared with the server's own clock, if the reply has a `Date`.
        let now = self.date("date").unwrap_or_else(SystemTime::now);
        seconds.or_else(|| Some(self.date("retry-after")?.duration_since(now).unwrap_or_default()))
    }
}

/// A body that ends before its stated length is an error. Errors hold an [`Error`].
impl Read for Response {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() {
            let Some(piece) = self.piece().map_err(io::Error::other)? else { return Ok(0) };
            self.unread = piece;
        }
        let count = buffer.len().min(self.unread.len());
        self.unread.copy_to_slice(&mut buffer[..count]);
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_content_range_counts_only_if_it_is_valid_and_in_bytes() {
        assert_eq!(Part::parse("Bytes 42-99/100"), Some(Part { offset: 42, whole: Some(100) }));
        assert_eq!(Part::parse("bytes 42-42/*"), Some(Part { offset: 42, whole: None }));
        for wrong in ["lines 1-2/3", "bytes 2-1/3", "bytes 1-3/3", "bytes */3", "bytes 1-2", "bytes 1-2/x"] {
            assert_eq!(Part::parse(wrong), None, "{wrong}");
        }
    }
}
