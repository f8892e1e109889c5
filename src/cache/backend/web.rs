//! A cache behind HTTP: any web server for reading, and `drv serve` or S3 for everything.

use std::io::Read;
use std::ops::Range;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use url::Url;

use super::s3::{self, Bucket};
use super::{Backend, Dated, Entry, Role, buffer, dated};
use crate::cache::{Error, Result, format};
use crate::http::{self, Cause, Client, Method, Patience, Request, Response};
use crate::limit::{self, Limit};
use crate::watch::Watch;

/// A reader tries again only when a failure came this quickly, so a dead cache costs it less than ten seconds.
const QUICK: Duration = Duration::from_millis(1500);
const READER: Patience = Patience { stall: Duration::from_secs(8), tries: 1 };
const WRITER: Patience = Patience { stall: Duration::from_secs(30), tries: 4 };
/// A body that trickles in more slowly than this, in bytes a second, has stalled.
const TRICKLE: u64 = 1024;

pub enum Site {
    Server { base: Url, token: Option<String> },
    Bucket(Box<Bucket>),
}

pub struct Web {
    site: Site,
    patience: Patience,
    client: Client,
    refusal: Mutex<Option<Error>>,
}

fn modified(response: &Response) -> Option<u64> {
    dated(response.header("last-modified").and_then(|date| httpdate::parse_http_date(date).ok()))
}

impl Web {
    pub fn new(site: Site, role: Role, client: Client) -> Self {
        Self { site, patience: if role == Role::Reader { READER } else { WRITER }, client, refusal: Mutex::default() }
    }

    fn request(&self, method: Method, key: &str) -> Request {
        match &self.site {
            Site::Bucket(bucket) => bucket.request(method, key),
            Site::Server { base, token } => {
                let request = Request::new(method, format!("{}/{key}", base.as_str().trim_end_matches('/')));
                token.iter().fold(request, |request, token| request.header("authorization", format!("Bearer {token}")))
            }
        }
    }

    fn send(&self, request: Request, watch: &Watch) -> Result<Response> {
        let (request, start, mut failures) = (request.patience(self.patience), Instant::now(), 0);
        loop {
            let outcome = self.client.send(&request, watch).map_err(without_query);
            let may_pass = match &outcome {
                Ok(response) => matches!(response.status(), 408 | 429 | 500 | 502..=504),
                Err(error) => error.cause.is_passing(),
            };
            failures += 1;
            match Patience::default().pause(failures, None) {
                Some(pause) if may_pass && start.elapsed() + pause < QUICK => watch.sleep(pause)?,
                _ => return Ok(outcome?),
            }
        }
    }

    /// Makes an error of any status but 2xx.
    fn success(&self, what: &str, key: &str, mut response: Response) -> Result<Response> {
        let (status, s3) = (response.status(), matches!(self.site, Site::Bucket(_)));
        if (200..300).contains(&status) {
            return Ok(response);
        }
        // Reading the body also frees the connection for the next request.
        let mut body = Vec::new();
        _ = response.by_ref().take(4096).read_to_end(&mut body);
        let detail = s3::explain(&body, response.header("x-amz-bucket-region"));
        Err(Error::Status { request: format!("{what} `{key}`"), status, detail, s3 })
    }

    fn if_present(&self, key: &str, response: Response) -> Result<Option<Response>> {
        match self.success("reading", key, response) {
            Err(Error::Status { status: 404 | 410, detail, .. }) if !detail.contains("NoSuchBucket") => Ok(None),
            Err(refusal @ Error::Status { status: 403, .. }) if !s3::blames_credentials(&refusal) => {
                *self.refusal.lock() = Some(refusal);
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    /// Adds the body to `bytes`, less its first `skip` bytes, until there are `most`.
    fn receive(&self, response: &mut Response, mut skip: u64, most: u64, bytes: &mut Vec<u8>) -> Result<()> {
        let (start, mut received) = (Instant::now(), 0);
        while let Some(piece) = response.piece().map_err(without_query)? {
            let skipped = skip.min(piece.len() as u64);
            let wanted = (most - bytes.len() as u64).min(piece.len() as u64 - skipped);
            bytes.extend_from_slice(&piece[skipped as usize..(skipped + wanted) as usize]);
            (skip, received) = (skip - skipped, received + piece.len() as u64);
            if bytes.len() as u64 == most {
                break;
            }
            if start.elapsed() > self.patience.stall + Duration::from_secs(received / TRICKLE) {
                let url = http::redact(response.url().as_str());
                return Err(without_query(http::Error { url, cause: Cause::Stalled(self.patience.stall) }).into());
            }
        }
        Ok(())
    }

    /// A whole body, asked for again when the connection breaks in it.
    fn get(&self, request: &Request, key: &str, most: &'static Limit, watch: &Watch) -> Result<Option<Dated<Vec<u8>>>> {
        let mut breaks = 0..3;
        loop {
            let Some(mut response) = self.if_present(key, self.send(request.clone(), watch)?)? else { return Ok(None) };
            most.check(response.length().unwrap_or(0))?;
            let mut value = Vec::new();
            match self.receive(&mut response, 0, most.get().saturating_add(1), &mut value) {
                Err(error) if is_break(&error) && breaks.next().is_some() => continue,
                outcome => outcome?,
            }
            most.check(value.len() as u64)?;
            return Ok(Some(Dated { value, modified: modified(&response) }));
        }
    }
}

/// A signed query is long, and no help in a message.
fn without_query(mut error: http::Error) -> http::Error {
    error.url.truncate(error.url.find('?').unwrap_or(error.url.len()));
    error
}

fn is_markup(bytes: &[u8]) -> bool {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii_start().starts_with(b"<")
}

fn is_break(error: &Error) -> bool {
    matches!(error, Error::Http(http::Error { cause: Cause::Connection(_), .. }))
}

impl Backend for Web {
    fn read(&self, key: &str, watch: &Watch) -> Result<Option<Dated<Vec<u8>>>> {
        // These files change, and a miss must not outlast a push, so no proxy may answer from memory.
        let request = self.request(Method::GET, key).header("cache-control", "no-cache");
        match self.get(&request, key, &limit::REPLY_SIZE, watch)? {
            Some(file) if is_markup(&file.value) => Err(Error::WebPage(key.into())),
            file => Ok(file),
        }
    }

    fn read_range(&self, key: &str, range: Range<u64>, watch: &Watch) -> Result<Option<Vec<u8>>> {
        let size = range.end - range.start;
        let mut bytes = buffer(size);
        // A connection may break, and a server may send less of a range than was asked for. Both are resumed.
        let mut requests = 0..32;
        while (bytes.len() as u64) < size {
            let from = range.start + bytes.len() as u64;
            let request = self.request(Method::GET, key).header("range", format!("bytes={from}-{}", range.end - 1));
            let response = self.send(request, watch)?;
            if response.status() == 416 {
                break;
            }
            let Some(mut response) = self.if_present(key, response)? else { return Ok(None) };
            // A server that knows no ranges sends the whole file.
            let skip = response.offset().and_then(|offset| from.checked_sub(offset));
            let skip = skip.ok_or_else(|| Error::damaged(key, "came with another range than was asked for"))?;
            let outcome = self.receive(&mut response, skip, size, &mut bytes);
            let may_resume = range.start + bytes.len() as u64 > from && requests.next().is_some();
            match outcome {
                Ok(()) if may_resume && response.status() == 206 => {}
                Ok(()) => break,
                Err(error) if is_break(&error) && (may_resume || requests.nth(8).is_some()) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Some(bytes))
    }

    fn stat(&self, key: &str, watch: &Watch) -> Result<Option<Entry>> {
        let request = self.request(Method::HEAD, key).header("cache-control", "no-cache");
        let response = self.if_present(key, self.send(request, watch)?)?;
        Ok(response.map(|found| Entry {
            key: key.into(),
            size: found.length().unwrap_or(0),
            modified: modified(&found),
        }))
    }

    fn write(&self, key: &str, bytes: Vec<u8>, watch: &Watch) -> Result<()> {
        self.success("writing", key, self.send(self.request(Method::PUT, key).body(bytes), watch)?).map(drop)
    }

    fn delete(&self, key: &str, watch: &Watch) -> Result<()> {
        match self.success("deleting", key, self.send(self.request(Method::DELETE, key), watch)?) {
            Err(Error::Status { status: 404, .. }) => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    fn list(&self, watch: &Watch) -> Result<Vec<Entry>> {
        let page = |request: Request| match self.get(&request, format::ROOT, &limit::LISTING_SIZE, watch)? {
            Some(page) => Ok(page.value),
            None => Ok(Vec::new()),
        };
        let mut entries = match &self.site {
            Site::Bucket(bucket) => bucket.list(|request| {
                self.take_refusal();
                page(request).and_then(|bytes| self.take_refusal().map_or(Ok(bytes), Err))
            })?,
            Site::Server { base, .. } => serde_json::from_slice(&page(self.request(Method::GET, format::ROOT))?)
                .map_err(|_| Error::Unlisted(http::redact(base.as_str())))?,
        };
        entries.retain(|entry: &Entry| format::is_key(&entry.key));
        Ok(entries)
    }

    fn take_refusal(&self) -> Option<Error> {
        self.refusal.lock().take()
    }
}
