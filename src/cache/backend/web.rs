//! A cache behind HTTP: any web server for reading, and `drv serve` or S3 for everything.

use std::io::Read;
use std::ops::Range;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use url::Url;

use super::s3::{self, Bucket};
use super::{Backend, Dated, ListedFile, Role, buffer, dated};
use crate::cache::{Error, Result, format};
use crate::http::{self, Cause, Client, Method, Request, Response, RetryPolicy};
use crate::limit::{self, Limit};
use crate::text::without_bom;
use crate::watch::Watch;

/// A reader tries again only when a failure came quickly, so a dead cache costs it less than ten seconds.
const READER: RetryPolicy =
    RetryPolicy { stall: Duration::from_secs(8), tries: 4, window: Duration::from_millis(1500) };
const WRITER: RetryPolicy = RetryPolicy { stall: Duration::from_secs(30), tries: 5, window: Duration::MAX };
/// A body that arrives more slowly than this, in bytes a second, counts as stalled.
const MIN_RATE: u64 = 1024;

pub enum Site {
    Server { base: Url, token: Option<String> },
    Bucket(Box<Bucket>),
}

pub struct Web {
    site: Site,
    retry_policy: RetryPolicy,
    client: Client,
    refusal: Mutex<Option<Error>>,
}

impl Web {
    pub fn new(site: Site, role: Role, client: Client) -> Self {
        let retry_policy = if role == Role::Reader { READER } else { WRITER };
        Self { site, retry_policy, client, refusal: Mutex::default() }
    }

    fn request(&self, method: Method, key: &str) -> Request {
        match &self.site {
            Site::Bucket(bucket) => bucket.request(method, key),
            Site::Server { base, token } => {
                let request = Request::new(method, format!("{}/{key}", base.as_str().trim_end_matches('/')));
                match token {
                    Some(token) => request.authorization(Some(format!("Bearer {token}"))),
                    None => request,
                }
            }
        }
    }

    /// Sends a request. Any status but 2xx is an error, which says `what` was being done to `key`.
    fn send(&self, what: &str, key: &str, request: Request, watch: &Watch) -> Result<Response> {
        let mut response = self.client.send(&request.retry_policy(self.retry_policy), watch).map_err(without_query)?;
        if (200..300).contains(&response.status()) {
            return Ok(response);
        }
        // Reading the body also frees the connection for the next request.
        let mut body = Vec::new();
        _ = response.by_ref().take(4096).read_to_end(&mut body);
        Err(self.failure(what, key, response.status(), s3::explain(&body, response.header("x-amz-bucket-region"))))
    }

    fn failure(&self, what: &str, key: &str, status: u16, detail: String) -> Error {
        Error::Status { request: format!("{what} `{key}`"), status, detail, s3: matches!(self.site, Site::Bucket(_)) }
    }

    fn unless_absent<T>(&self, outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Err(error) if s3::is_about_bucket_or_caller(&error) => Err(error),
            Err(Error::Status { status: 404 | 410, .. }) => Ok(None),
            Err(refusal @ Error::Status { status: 403, .. }) => {
                *self.refusal.lock() = Some(refusal);
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    /// Appends the body to `bytes`, less its first `skip` bytes, until there are `most`. The transfer began at `start`.
    fn receive(
        &self,
        response: &mut Response,
        mut skip: u64,
        most: u64,
        bytes: &mut Vec<u8>,
        start: Instant,
    ) -> Result<()> {
        let mut received = bytes.len() as u64;
        while let Some(piece) = response.piece().map_err(without_query)? {
            let skipped = skip.min(piece.len() as u64);
            let wanted = (most - bytes.len() as u64).min(piece.len() as u64 - skipped);
            bytes.extend_from_slice(&piece[skipped as usize..(skipped + wanted) as usize]);
            skip -= skipped;
            received += piece.len() as u64;
            if bytes.len() as u64 == most {
                break;
            }
            if start.elapsed() > self.retry_policy.stall + Duration::from_secs(received / MIN_RATE) {
                let url = http::redact(response.url().as_str());
                return Err(without_query(http::Error { url, cause: Cause::Stalled(self.retry_policy.stall) }).into());
            }
        }
        Ok(())
    }

    /// Reads a whole body, and repeats the request if the connection breaks during it.
    fn get(&self, request: &Request, key: &str, most: &'static Limit, watch: &Watch) -> Result<Dated<Vec<u8>>> {
        let mut breaks = 0..3;
        loop {
            let mut response = self.send("reading", key, request.clone(), watch)?;
            most.check(response.length().unwrap_or(0))?;
            let mut value = Vec::new();
            match self.receive(&mut response, 0, most.get().saturating_add(1), &mut value, Instant::now()) {
                Err(error) if is_break(&error) && breaks.next().is_some() => continue,
                outcome => outcome?,
            }
            most.check(value.len() as u64)?;
            return Ok(Dated { value, modified: dated(response.date("last-modified")) });
        }
    }

    /// Reads a range. A connection may break, and a server may send less than was asked for. Both cases are resumed.
    /// Neither may be taken for the end of the file, or a repair would delete a sound pack.
    fn get_range(&self, key: &str, range: Range<u64>, watch: &Watch) -> Result<Vec<u8>> {
        let size = range.end - range.start;
        let mut bytes = buffer(size);
        let mut failures = 0;
        let mut start = None;
        let misread = || self.failure("reading", key, 206, " and another range than was asked for".into());
        while (bytes.len() as u64) < size {
            let from = range.start + bytes.len() as u64;
            let request = self.request(Method::GET, key).header("range", format!("bytes={from}-{}", range.end - 1));
            let mut response = match self.send("reading", key, request, watch) {
                Err(Error::Status { status: 416, .. }) => break,
                response => response?,
            };
            // A server that does not support ranges sends the whole file.
            let skip = response.part().and_then(|part| from.checked_sub(part.offset)).ok_or_else(misread)?;
            let outcome = self.receive(&mut response, skip, size, &mut bytes, *start.get_or_insert_with(Instant::now));
            let has_moved = range.start + bytes.len() as u64 > from;
            let failure = match outcome {
                Ok(()) if response.status() != 206 || bytes.len() as u64 == size => break,
                Ok(()) if has_moved && skip == 0 => continue,
                Ok(()) => misread(),
                Err(error) if is_break(&error) => error,
                Err(error) => return Err(error),
            };
            // A failure that brought no bytes uses up more of the allowance.
            failures += if has_moved { 1 } else { 9 };
            if failures > 32 {
                return Err(failure);
            }
        }
        Ok(bytes)
    }
}

/// Removes the query from an error's URL. A signed query is long, and of no help in a message.
fn without_query(mut error: http::Error) -> http::Error {
    error.url.truncate(error.url.find('?').unwrap_or(error.url.len()));
    error
}

fn is_markup(bytes: &[u8]) -> bool {
    without_bom(bytes).trim_ascii_start().starts_with(b"<")
}

fn is_break(error: &Error) -> bool {
    matches!(error, Error::Http(http::Error { cause: Cause::Connection(_), .. }))
}

impl Backend for Web {
    fn read(&self, key: &str, watch: &Watch) -> Result<Option<Dated<Vec<u8>>>> {
        // These files change, and a miss must not outlast a push, so no proxy may answer from its own cache.
        let request = self.request(Method::GET, key).header("cache-control", "no-cache");
        match self.unless_absent(self.get(&request, key, &limit::REPLY_SIZE, watch))? {
            Some(file) if is_markup(&file.value) => Err(Error::WebPage(key.into())),
            file => Ok(file),
        }
    }

    fn read_range(&self, key: &str, range: Range<u64>, watch: &Watch) -> Result<Option<Vec<u8>>> {
        self.unless_absent(self.get_range(key, range, watch))
    }

    fn stat(&self, key: &str, watch: &Watch) -> Result<Option<ListedFile>> {
        let request = self.request(Method::HEAD, key).header("cache-control", "no-cache");
        Ok(self.unless_absent(self.send("reading", key, request, watch))?.map(|found| ListedFile {
            key: key.into(),
            size: found.length().unwrap_or(0),
            modified: dated(found.date("last-modified")),
        }))
    }

    fn write(&self, key: &str, bytes: Vec<u8>, watch: &Watch) -> Result<()> {
        let request = self.request(Method::PUT, key).body(bytes);
        let mut failures = 0;
        loop {
            let Err(error) = self.send("writing", key, request.clone(), watch) else { return Ok(()) };
            failures += 1;
            watch.sleep(self.retry_policy.pause(failures, None).filter(|_| s3::is_transient(&error)).ok_or(error)?)?;
        }
    }

    fn delete(&self, key: &str, watch: &Watch) -> Result<()> {
        match self.send("deleting", key, self.request(Method::DELETE, key), watch) {
            Ok(_) | Err(Error::Status { status: 404 | 410, .. }) => Ok(()),
            Err(error) => Err(error),
        }
    }

    fn list(&self, watch: &Watch) -> Result<Vec<ListedFile>> {
        let page = |request: Request| Ok(self.get(&request, format::ROOT, &limit::LISTING_SIZE, watch)?.value);
        let mut entries = match &self.site {
            Site::Bucket(bucket) => bucket.list(page)?,
            Site::Server { base, .. } => {
                let json = self.unless_absent(page(self.request(Method::GET, format::ROOT)))?.unwrap_or_default();
                serde_json::from_slice(&json).map_err(|_| Error::Unlisted(http::redact(base.as_str())))?
            }
        };
        entries.retain(|entry: &ListedFile| format::is_key(&entry.key));
        Ok(entries)
    }

    fn take_refusal(&self) -> Option<Error> {
        self.refusal.lock().take()
    }
}
