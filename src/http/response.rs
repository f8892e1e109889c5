//! A server's reply, whose body is read as it is on the wire: nothing is decompressed.

use std::io::{self, Read};
use std::time::{Duration, SystemTime};

use hyper::body::{Buf, Bytes};
use url::Url;

use super::{Cause, Error, Pulse};
use crate::watch::Watch;

pub struct Response {
    asked: String,
    reply: reqwest::Response,
    unread: Bytes,
    pulse: Pulse,
    watch: Watch,
}

impl Response {
    pub(super) fn new(asked: &str, reply: reqwest::Response, pulse: Pulse, watch: &Watch) -> Self {
        Self { asked: asked.into(), reply, unread: Bytes::new(), pulse, watch: watch.clone() }
    }

    pub fn status(&self) -> u16 {
        self.reply.status().as_u16()
    }

    /// Who answered, after any redirects.
    pub fn url(&self) -> &Url {
        self.reply.url()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers(name).next()
    }

    pub fn headers<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        self.reply.headers().get_all(name).into_iter().filter_map(|value| str::from_utf8(value.as_bytes()).ok())
    }

    /// `Content-Length`
    pub fn length(&self) -> Option<u64> {
        self.header("content-length")?.parse().ok()
    }

    /// The offset of the body's first byte: 0 unless this is a 206, and `None` for a 206 that does not say.
    pub fn offset(&self) -> Option<u64> {
        if self.status() != 206 {
            return Some(0);
        }
        let (_unit, range) = self.header("content-range")?.split_once(' ')?;
        range.split_once('-')?.0.trim().parse().ok()
    }

    /// Makes an error of any status but 2xx.
    pub fn success(self) -> Result<Self, Error> {
        match self.reply.status() {
            status if status.is_success() => Ok(self),
            status => Err(Error::new(&self.asked, Cause::Status(status))),
        }
    }

    /// The next piece of the body, with no copy, or `None` at its end.
    pub fn piece(&mut self) -> Result<Option<Bytes>, Error> {
        if !self.unread.is_empty() {
            return Ok(Some(std::mem::take(&mut self.unread)));
        }
        self.pulse.wait(self.reply.chunk(), &self.watch).map_err(|cause| Error::new(&self.asked, cause))
    }

    pub(super) fn is_passing(&self) -> bool {
        Cause::Status(self.reply.status()).is_passing()
    }

    pub(super) fn retry_after(&self) -> Option<Duration> {
        let text = self.header("retry-after")?;
        let until = |date: SystemTime| date.duration_since(SystemTime::now()).unwrap_or_default();
        text.parse().map(Duration::from_secs).ok().or_else(|| httpdate::parse_http_date(text).ok().map(until))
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
