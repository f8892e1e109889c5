//! One file over HTTP, resumed where the connection broke, in this run or an earlier one.

use std::path::Path;

use fs_err as fs;

use super::download_dir::DownloadDir;
use super::receive::{Arrived, Receiver};
use super::{Error, Fetcher, Result};
use crate::derivation::Pin;
use crate::http::{Request, Response, RetryPolicy, redact};
use crate::limit::Limit;
use crate::watch::Watch;

/// A retry is free once this much more of the file is there than ever before.
const HEADWAY: u64 = 1 << 20;

/// Sends a request, with whatever credentials its server wants.
pub type Ask<'a> = &'a dyn Fn(Request) -> Result<Response>;

/// What is known of a file before it comes.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    pub pin: Option<&'a Pin>,
    pub size: Option<u64>,
    pub limit: &'static Limit,
}

impl Fetcher<'_> {
    pub(super) fn download(&self, url: &str, wanted: Wanted, ask: Ask, watch: &Watch) -> Result<Arrived> {
        let pin = wanted.pin;
        // Only a pin can tell whether an earlier run's bytes belong to today's file.
        let key = format!("{url} {}", pin.map(Pin::hex).unwrap_or_default());
        let shelf = DownloadDir::take(self.store, "part", &key, watch)?;
        if pin.is_none() {
            shelf.clear()?;
        }
        let (path, patience) = (shelf.path().join("bytes"), self.patience());
        let mut transfer = Transfer { url, wanted, ask, patience, watch, path: &path, joined: false, validator: None };
        let mut outcome = transfer.complete();
        if transfer.joined && outcome.as_ref().is_err_and(Error::is_mismatch) {
            shelf.clear()?;
            outcome = transfer.complete();
        }
        match outcome {
            Ok(mut arrived) => {
                let scratch = self.store.scratch()?;
                arrived.path = scratch.path().join("bytes");
                fs::rename(&path, &arrived.path)?;
                Ok(arrived.kept_by(scratch))
            }
            Err(error) => {
                let may_go_on = matches!(error, Error::Http(_) | Error::Miss { .. } | Error::Interrupted(_));
                if !(may_go_on && pin.is_some() && path.metadata().is_ok_and(|part| part.len() > 0)) {
                    shelf.clear()?;
                }
                Err(error)
            }
        }
    }
}

struct Transfer<'a> {
    url: &'a str,
    wanted: Wanted<'a>,
    ask: Ask<'a>,
    patience: RetryPolicy,
    watch: &'a Watch,
    path: &'a Path,
    /// Whether the bytes on disk came from more than one reply.
    joined: bool,
    /// What the first reply gave for `If-Range`.
    validator: Option<String>,
}

impl Transfer<'_> {
    fn complete(&mut self) -> Result<Arrived> {
        let mut receiver = Receiver::open(self.path, self.wanted.pin, self.watch)?;
        let (mut failures, mut furthest) = (0, receiver.size());
        loop {
            let mut response = self.reply(&mut receiver)?;
            let (start, total) = (receiver.size(), response.part().and_then(|part| part.whole).unwrap_or(0));
            self.admit(total)?;
            self.watch.begin(start, total);
            let broken = match self.receive(&mut response, &mut receiver) {
                Ok(()) if receiver.size() >= total => {
                    let mut arrived = receiver.finish();
                    arrived.media_type = media_type(&response);
                    return arrived.meeting(self.wanted.pin, redact(self.url));
                }
                // A server may answer with less than the range that was asked for, as often as it likes.
                Ok(()) if self.joined && receiver.size() > start => continue,
                Ok(()) => self.miss("the server sends only part of the file"),
                Err(Error::Http(error)) if error.cause.is_transient() => error.into(),
                Err(error) => return Err(error),
            };
            if receiver.size() >= furthest + HEADWAY {
                (failures, furthest) = (0, receiver.size());
            }
            failures += 1;
            self.watch.sleep(self.patience.pause(failures, None).ok_or(broken)?)?;
        }
    }

    fn receive(&self, response: &mut Response, receiver: &mut Receiver) -> Result<()> {
        while let Some(piece) = response.piece()? {
            self.admit(receiver.size() + piece.len() as u64)?;
            receiver.add(&piece, self.watch)?;
        }
        Ok(())
    }

    fn admit(&self, size: u64) -> Result<()> {
        match self.wanted.size {
            Some(stated) if size > stated => {
                Err(self.miss(format!("does not match the pin: it has over {stated} bytes")))
            }
            _ => Ok(self.wanted.limit.check(size)?),
        }
    }

    /// A reply whose body goes after what `receiver` then holds.
    fn reply(&mut self, receiver: &mut Receiver) -> Result<Response> {
        let whole = Request::get(self.url).patience(self.patience);
        let mut answered = None;
        if receiver.size() > 0 && (self.wanted.pin.is_some() || self.validator.is_some()) {
            let mut rest = whole.clone().header("range", format!("bytes={}-", receiver.size()));
            if let Some(validator) = &self.validator {
                rest = rest.header("if-range", validator);
            }
            let response = (self.ask)(rest)?;
            // Not every server that knows `Range` knows `If-Range`.
            let has_changed = self.validator.as_deref().zip(version(&response)).is_some_and(|(old, new)| old != new);
            match response.status() {
                206 if starts_at(&response, receiver.size()) && !has_changed => {
                    self.joined = true;
                    return Ok(response);
                }
                206 | 400 | 412 | 416 | 501 => {}
                _ => answered = Some(response),
            }
        }
        let response = answered.map_or_else(|| (self.ask)(whole), Ok)?.success()?;
        if response.status() == 206 && !starts_at(&response, 0) {
            return Err(self.miss("the server sends a part of the file that was not asked for"));
        }
        if receiver.size() > 0 {
            fs::remove_file(self.path)?;
            *receiver = Receiver::open(self.path, self.wanted.pin, self.watch)?;
        }
        self.validator = version(&response).filter(|_| has_strong_version(&response)).map(String::from);
        self.joined = false;
        Ok(response)
    }

    fn miss(&self, why: impl ToString) -> Error {
        Error::miss(redact(self.url), why)
    }
}

/// A part of a file of unknown length is of no use, since nothing says whether it is the last.
fn starts_at(response: &Response, offset: u64) -> bool {
    response.part().is_some_and(|part| part.offset == offset && part.whole.is_some())
}

/// A date stands for the file only in the absence of any tag.
fn version(response: &Response) -> Option<&str> {
    response.header("etag").or_else(|| response.header("last-modified"))
}

/// A date is weak if the file could still change within its second.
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
