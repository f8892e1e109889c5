//! One file over HTTP, resumed where the connection broke, in this run or an earlier one.

use std::path::Path;

use fs_err as fs;

use super::receive::{Arrived, Receiver};
use super::shelf::Shelf;
use super::{Error, Fetcher, Result};
use crate::derivation::Pin;
use crate::http::{Request, Response, redact};
use crate::limit::Limit;
use crate::watch::Watch;

/// A retry is free once this much more of the file is there than ever before.
const HEADWAY: u64 = 1 << 20;

/// Sends a request, with whatever credentials its server wants.
pub type Ask<'a> = &'a dyn Fn(Request) -> Result<Response>;

impl Fetcher<'_> {
    pub(super) fn download(
        &self,
        url: &str,
        pin: Option<&Pin>,
        limit: &'static Limit,
        ask: Ask,
        watch: &Watch,
    ) -> Result<Arrived> {
        // Only a pin can tell whether an earlier run's bytes belong to today's file.
        let key = format!("{url} {}", pin.map(Pin::hex).unwrap_or_default());
        let shelf = Shelf::take(self.store, "part", &key, watch)?;
        if pin.is_none() {
            shelf.clear()?;
        }
        let path = shelf.path().join("bytes");
        let mut transfer = Transfer { url, pin, limit, ask, watch, path: &path, joined: false, validator: None };
        let mut outcome = transfer.complete(self);
        if transfer.joined && outcome.as_ref().is_err_and(Error::is_mismatch) {
            shelf.clear()?;
            outcome = transfer.complete(self);
        }
        match outcome {
            Ok(mut arrived) => {
                let scratch = self.store.scratch()?;
                arrived.path = scratch.path().join("bytes");
                fs::rename(&path, &arrived.path)?;
                Ok(arrived.kept_by(scratch))
            }
            Err(error) => {
                let may_go_on = matches!(error, Error::Http(_) | Error::Interrupted(_));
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
    pin: Option<&'a Pin>,
    limit: &'static Limit,
    ask: Ask<'a>,
    watch: &'a Watch,
    path: &'a Path,
    /// Whether the bytes on disk came from more than one reply.
    joined: bool,
    /// What the first reply gave for `If-Range`.
    validator: Option<String>,
}

impl Transfer<'_> {
    fn complete(&mut self, fetcher: &Fetcher) -> Result<Arrived> {
        let patience = fetcher.patience();
        let mut receiver = Receiver::open(self.path, self.pin, self.watch)?;
        let (mut failures, mut furthest) = (0, receiver.size());
        loop {
            let mut response = self.reply(&mut receiver, Request::get(self.url).patience(patience))?;
            let total = whole_length(&response);
            self.limit.check(total.unwrap_or(0))?;
            self.watch.begin(receiver.size(), total.unwrap_or(0));
            let broken = loop {
                match response.piece() {
                    Ok(Some(piece)) => {
                        self.limit.check(receiver.size() + piece.len() as u64)?;
                        receiver.add(&piece, self.watch)?;
                    }
                    // A server may answer with less than the range that was asked for.
                    Ok(None) if total.is_some_and(|total| receiver.size() < total) => {
                        break Error::miss(redact(self.url), "the server sends only part of the file");
                    }
                    Ok(None) => {
                        let mut arrived = receiver.finish();
                        arrived.media_type = media_type(&response);
                        return arrived.meeting(self.pin, redact(self.url));
                    }
                    Err(error) if error.cause.is_passing() => break error.into(),
                    Err(error) => return Err(error.into()),
                }
            };
            if receiver.size() >= furthest + HEADWAY {
                (failures, furthest) = (0, receiver.size());
            }
            failures += 1;
            self.watch.sleep(patience.pause(failures, None).ok_or(broken)?)?;
        }
    }

    /// A reply whose body goes after what `receiver` then holds.
    fn reply(&mut self, receiver: &mut Receiver, request: Request) -> Result<Response> {
        // With no such header a server may choose any coding, and a range counts the coded bytes.
        let whole = request.header("accept-encoding", "identity");
        let mut answered = None;
        if receiver.size() > 0 && (self.pin.is_some() || self.validator.is_some()) {
            let mut rest = whole.clone().header("range", format!("bytes={}-", receiver.size()));
            if let Some(validator) = &self.validator {
                rest = rest.header("if-range", validator);
            }
            let response = (self.ask)(rest)?;
            match response.status() {
                206 if response.offset() == Some(receiver.size()) => {
                    self.joined = true;
                    return Ok(response);
                }
                206 | 400 | 412 | 416 | 501 => {}
                _ => answered = Some(response),
            }
        }
        let response = answered.map_or_else(|| (self.ask)(whole), Ok)?.success()?;
        if response.offset() != Some(0) {
            return Err(Error::miss(redact(self.url), "the server sends a part of the file that was not asked for"));
        }
        if receiver.size() > 0 {
            fs::remove_file(self.path)?;
            *receiver = Receiver::open(self.path, self.pin, self.watch)?;
        }
        // A weak tag may not be used in `If-Range`, and a date only in the absence of any tag.
        let validator = response.header("etag").or_else(|| response.header("last-modified"));
        self.validator = validator.filter(|tag| !tag.starts_with("W/")).map(String::from);
        self.joined = false;
        Ok(response)
    }
}

fn whole_length(response: &Response) -> Option<u64> {
    match response.status() {
        206 => response.header("content-range")?.rsplit_once('/')?.1.trim().parse().ok(),
        _ => response.length(),
    }
}

fn media_type(response: &Response) -> Option<String> {
    let name = response.header("content-type")?.split(';').next()?.trim();
    Some(name.chars().filter(char::is_ascii_graphic).take(100).collect::<String>().to_ascii_lowercase())
}
