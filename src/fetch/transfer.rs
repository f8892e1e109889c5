//! One file over HTTP, resumed where the connection broke, in this run or an earlier one.

use std::path::Path;
use std::time::Duration;

use fs_err as fs;

use super::download_dir::DownloadDir;
use super::receive::{Downloaded, Receiver};
use super::{Error, Fetcher, Result};
use crate::derivation::Pin;
use crate::http::{Request, Response, RetryPolicy, redact};
use crate::limit::Limit;
use crate::watch::Watch;

/// The count of failures is reset each time the file grows this far past its previous largest size.
const PROGRESS_STEP: u64 = 1 << 20;

/// Sends a request, with whatever credentials its server wants.
pub type SendRequest<'a> = &'a dyn Fn(Request) -> Result<Response>;

/// What is known about a file before it is downloaded.
#[derive(Clone, Copy)]
pub struct Expected<'a> {
    pub pin: Option<&'a Pin>,
    pub size: Option<u64>,
    pub limit: &'static Limit,
}

impl Fetcher<'_> {
    pub(super) fn download(
        &self,
        url: &str,
        expected: Expected,
        send: SendRequest,
        watch: &Watch,
    ) -> Result<Downloaded> {
        let pin = expected.pin;
        // An earlier run's partial file is reused only with a pin, which detects a file that has since changed.
        let key = format!("{url} {}", pin.map(Pin::hex).unwrap_or_default());
        let dir = DownloadDir::lock(self.store, "part", &key, watch)?;
        if pin.is_none() {
            dir.clear()?;
        }
        let path = dir.path().join("bytes");
        let retry_policy = self.retry_policy();
        let mut transfer =
            Transfer { url, expected, send, retry_policy, watch, path: &path, resumed: false, validator: None };
        let mut outcome = transfer.complete();
        if transfer.resumed && outcome.as_ref().is_err_and(Error::is_mismatch) {
            dir.clear()?;
            outcome = transfer.complete();
        }
        match outcome {
            Ok(mut downloaded) => {
                let scratch = self.store.scratch()?;
                downloaded.path = scratch.path().join("bytes");
                fs::rename(&path, &downloaded.path)?;
                Ok(downloaded.with_scratch(scratch))
            }
            Err(error) => {
                let can_resume =
                    matches!(error, Error::Http(_) | Error::Busy { .. } | Error::Miss { .. } | Error::Interrupted(_));
                if !(can_resume && pin.is_some() && path.metadata().is_ok_and(|part| part.len() > 0)) {
                    dir.clear()?;
                }
                Err(error)
            }
        }
    }
}

struct Transfer<'a> {
    url: &'a str,
    expected: Expected<'a>,
    send: SendRequest<'a>,
    retry_policy: RetryPolicy,
    watch: &'a Watch,
    path: &'a Path,
    /// Whether the bytes on disk came from more than one reply.
    resumed: bool,
    /// The first reply's `ETag` or `Last-Modified`, which is sent as `If-Range`.
    validator: Option<String>,
}

impl Transfer<'_> {
    fn complete(&mut self) -> Result<Downloaded> {
        let mut receiver = Receiver::open(self.path, self.expected.pin, self.watch)?;
        let mut failures = 0;
        let mut furthest = receiver.size();
        loop {
            let mut response = self.reply(&mut receiver)?;
            let start = receiver.size();
            let total = response.part().and_then(|part| part.whole).unwrap_or(0);
            self.check_size(total)?;
            self.watch.begin(start, total);
            let failure = match self.receive(&mut response, &mut receiver) {
                Ok(()) if receiver.size() >= total => {
                    let mut downloaded = receiver.finish();
                    downloaded.media_type = media_type(&response);
                    return downloaded.check_pin(self.expected.pin, redact(self.url));
                }
                // A server may send less than the requested range any number of times. That is not a failure.
                Ok(()) if self.resumed && receiver.size() > start => continue,
                Ok(()) => self.miss("the server sends only part of the file"),
                Err(Error::Http(error)) if error.cause.is_transient() => {
                    Error::Busy { error, retry_after: Duration::ZERO }
                }
                Err(error) => return Err(error),
            };
            if receiver.size() >= furthest + PROGRESS_STEP {
                failures = 0;
                furthest = receiver.size();
            }
            failures += 1;
            self.watch.sleep(self.retry_policy.pause(failures, None).ok_or(failure)?)?;
        }
    }

    fn receive(&self, response: &mut Response, receiver: &mut Receiver) -> Result<()> {
        while let Some(piece) = response.piece()? {
            self.check_size(receiver.size() + piece.len() as u64)?;
            receiver.add(&piece, self.watch)?;
        }
        Ok(())
    }

    fn check_size(&self, size: u64) -> Result<()> {
        match self.expected.size {
            Some(stated) if size > stated => {
                Err(self.miss(format!("does not match the pin: it has over {stated} bytes")))
            }
            _ => Ok(self.expected.limit.check(size)?),
        }
    }

    /// Requests the rest of the file. If the server cannot resume, this empties `receiver` and requests the whole file.
    fn reply(&mut self, receiver: &mut Receiver) -> Result<Response> {
        let whole = Request::get(self.url).retry_policy(self.retry_policy);
        let mut answered = None;
        if receiver.size() > 0 && (self.expected.pin.is_some() || self.validator.is_some()) {
            let mut rest = whole.clone().header("range", format!("bytes={}-", receiver.size()));
            if let Some(validator) = &self.validator {
                rest = rest.header("if-range", validator);
            }
            let response = (self.send)(rest)?;
            // Some servers support `Range` and ignore `If-Range`, so the validator is compared here too.
            let has_changed = self.validator.as_deref().zip(version(&response)).is_some_and(|(old, new)| old != new);
            match response.status() {
                206 if starts_at(&response, receiver.size()) && !has_changed => {
                    self.resumed = true;
                    return Ok(response);
                }
                206 | 400 | 412 | 416 | 501 => {}
                _ => answered = Some(response),
            }
        }
        let response = answered.map_or_else(|| (self.send)(whole), Ok)?;
        let is_transient = response.is_transient();
        let retry_after = response.retry_after().unwrap_or_default();
        let response = match response.success() {
            Err(error) if is_transient => return Err(Error::Busy { error, retry_after }),
            other => other?,
        };
        if response.status() == 206 && !starts_at(&response, 0) {
            return Err(self.miss("the server sends a part of the file that was not asked for"));
        }
        if receiver.size() > 0 {
            fs::remove_file(self.path)?;
            *receiver = Receiver::open(self.path, self.expected.pin, self.watch)?;
        }
        self.validator = version(&response).filter(|_| has_strong_version(&response)).map(String::from);
        self.resumed = false;
        Ok(response)
    }

    fn miss(&self, why: impl ToString) -> Error {
        Error::miss(redact(self.url), why)
    }
}

/// Whether the reply starts at `offset`. It must also state the file's length, or drv cannot tell when it is complete.
fn starts_at(response: &Response, offset: u64) -> bool {
    response.part().is_some_and(|part| part.offset == offset && part.whole.is_some())
}

/// Returns the reply's validator: its `ETag` if it has one, and otherwise its `Last-Modified`.
fn version(response: &Response) -> Option<&str> {
    response.header("etag").or_else(|| response.header("last-modified"))
}

/// Whether the validator is strong. A date is weak if the file could still change within the same second.
fn has_strong_version(response: &Response) -> bool {
    match response.header("etag") {
        Some(tag) => !tag.starts_with("W/"),
        None => response.date("last-modified").zip(response.date("date")).is_some_and(|(changed, sent)| changed < sent),
    }
}

fn media_type(response: &Response) -> Option<String> {
    let name = response.header("content-type")?.split(';').next()?.trim();
    Some(name.chars().filter(char::is_ascii_graphic).take(100).collect::<String>().to_ascii_lowercase())
}
