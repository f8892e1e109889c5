//! The server's HTTP replies: a status with its headers, or a file with its ranges.

use std::io;
use std::path::Path;

use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Empty, Full};
use hyper::body::Bytes;
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Request, StatusCode};
use tower_http::services::ServeFile;

use crate::store::if_present;

pub const NO_STORE: &str = "no-store";
const CHALLENGES: &str = r#"Bearer realm="drv", Basic realm="drv""#;
const READ_AT_ONCE: usize = 256 << 10;

pub type Response = hyper::Response<UnsyncBoxBody<Bytes, io::Error>>;

fn with(mut response: Response, name: HeaderName, value: &'static str) -> Response {
    response.headers_mut().insert(name, HeaderValue::from_static(value));
    response
}

/// Makes a reply that no proxy may keep.
pub fn fresh(status: StatusCode, media_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()).map_err(|never| match never {}).boxed_unsync());
    *response.status_mut() = status;
    with(with(response, header::CONTENT_TYPE, media_type), header::CACHE_CONTROL, NO_STORE)
}

pub fn plain(status: StatusCode) -> Response {
    let response = fresh(status, "text/plain", format!("{status}\n"));
    match status {
        StatusCode::UNAUTHORIZED => with(response, header::WWW_AUTHENTICATE, CHALLENGES),
        StatusCode::METHOD_NOT_ALLOWED => with(response, header::ALLOW, "GET, HEAD"),
        _ => response,
    }
}

/// Replies with a file. `lifetime` is the reply's `Cache-Control`, unless the reply is a failure.
pub async fn file(path: &Path, mut request: Parts, lifetime: &'static str) -> io::Result<Response> {
    let mut response = open(path, request.clone()).await?;
    if !has_right_status(&request, &response) {
        request.headers.remove(header::RANGE);
        response = open(path, request).await?;
    }
    let lifetime = if response.status().is_client_error() { NO_STORE } else { lifetime };
    Ok(with(response, header::CACHE_CONTROL, lifetime))
}

async fn open(path: &Path, request: Parts) -> io::Result<Response> {
    let mut file = ServeFile::new(path).with_buf_chunk_size(READ_AT_ONCE).ignore_multi_range_requests(true);
    let found = if_present(file.try_call(Request::from_parts(request, Empty::<Bytes>::new())).await)?;
    Ok(found.map_or_else(|| plain(StatusCode::NOT_FOUND), |response| response.map(BodyExt::boxed_unsync)))
}

/// Returns false if the reply is a 206 or a 416 where the whole file should be sent. `ServeFile` ignores `If-Range`,
/// accepts a `Range` with any method and unit, and refuses a suffix that is longer than the file.
fn has_right_status(request: &Parts, response: &Response) -> bool {
    let range = request.headers.get(header::RANGE).map_or(&[][..], HeaderValue::as_bytes);
    // A date never matches, since a file may change twice in a second.
    let condition = request.headers.get(header::IF_RANGE);
    let tag = response.headers().get(header::ETAG);
    let applies =
        request.method == Method::GET && range.starts_with(b"bytes=") && (condition.is_none() || condition == tag);
    match response.status() {
        StatusCode::PARTIAL_CONTENT => applies,
        StatusCode::RANGE_NOT_SATISFIABLE => applies && !range.starts_with(b"bytes=-"),
        _ => true,
    }
}
