//! S3's requests, listings and errors.

mod address;

pub use address::Address;

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use rusty_s3::actions::ListObjectsV2;
use rusty_s3::{Credentials, S3Action};
use url::Url;

use super::{ListedFile, dated};
use crate::cache::{Error, Result, format};
use crate::http::{Method, Request};
use crate::limit;

/// A signed URL is valid for long enough to cover a request's retries, and clocks that differ.
const VALIDITY: Duration = Duration::from_secs(3600);

pub struct Bucket {
    bucket: rusty_s3::Bucket,
    /// The prefix is empty or ends in a slash.
    prefix: String,
    /// A public bucket needs no credentials.
    credentials: Option<Credentials>,
    /// This PEM file has the certificate authorities to trust in place of the system's.
    pub ca_bundle: Option<PathBuf>,
}

impl Bucket {
    fn url(&self, method: &Method, key: &str) -> Url {
        let bucket = &self.bucket;
        let credentials = self.credentials.as_ref();
        let key = format!("{}{key}", self.prefix);
        match *method {
            Method::HEAD => bucket.head_object(credentials, &key).sign(VALIDITY),
            Method::PUT => bucket.put_object(credentials, &key).sign(VALIDITY),
            Method::DELETE => bucket.delete_object(credentials, &key).sign(VALIDITY),
            _ => bucket.get_object(credentials, &key).sign(VALIDITY),
        }
    }

    /// Makes a presigned request. S3 refuses one that also has an `Authorization` header, such as `.netrc` would add.
    pub fn request(&self, method: Method, key: &str) -> Request {
        let url = self.url(&method, key);
        Request::new(method, url).authorization(None)
    }

    /// Lists the cache's files, page by page. A page may be empty and still not be the last.
    pub fn list(&self, get: impl Fn(Request) -> Result<Vec<u8>>) -> Result<Vec<ListedFile>> {
        let mut entries = Vec::new();
        let mut token = None::<String>;
        let mut seen = HashSet::new();
        let mut received = 0;
        loop {
            let mut action = self.bucket.list_objects_v2(self.credentials.as_ref());
            action.with_prefix(format!("{}{}", self.prefix, format::ROOT));
            if let Some(token) = token {
                action.with_continuation_token(token);
            }
            let page = get(Request::get(action.sign(VALIDITY)).authorization(None))?;
            received += page.len() as u64;
            limit::LISTING_SIZE.check(received)?;
            let page = ListObjectsV2::parse_response(&in_aws_namespace(&String::from_utf8_lossy(&page)))
                .map_err(|error| Error::damaged(format::ROOT, format!("has a malformed listing: {error}")))?;
            entries.extend(page.contents.into_iter().filter_map(|file| {
                let time = file.last_modified.and_then(|time| time.parse::<jiff::Timestamp>().ok());
                let key = file.key.strip_prefix(&self.prefix)?.into();
                Some(ListedFile {
                    key,
                    size: file.size.unwrap_or(0),
                    modified: dated(time.and_then(|time| time.try_into().ok())),
                })
            }));
            token = page.next_continuation_token;
            match &token {
                None => return Ok(entries),
                Some(token) if seen.insert(token.clone()) => {}
                Some(_) => return Err(Error::damaged(format::ROOT, "has a listing whose pages go round in a circle")),
            }
        }
    }
}

/// Puts a listing into AWS's XML namespace, the only one that the parser accepts. Google's storage has a namespace of its
/// own, and some servers use none.
fn in_aws_namespace(listing: &str) -> String {
    let Some((_, root)) = listing.split_once("<ListBucketResult") else { return listing.into() };
    let contents = root.split_once('>').map_or("", |(_attributes, contents)| contents);
    format!(r#"<ListBucketResult xmlns="http://s3.amazonaws.com/doc/2006-03-01/">{contents}"#)
}

/// Returns the end of a message: the code in an S3 error, and the bucket's region if the reply names it.
pub fn explain(body: &[u8], region: Option<&str>) -> String {
    let body = String::from_utf8_lossy(body);
    let code =
        body.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<')).map(|(code, _)| format!(" ({code})"));
    let region = region.map(|region| format!("; the bucket's region is `{region}`"));
    format::printable(&(code.unwrap_or_default() + &region.unwrap_or_default()))
}

fn has_code(error: &Error, codes: &[&str]) -> bool {
    matches!(error, Error::Status { detail, .. } if codes.iter().any(|code| detail.contains(&format!("({code})"))))
}

/// Returns whether a 404 or a 403 is about the bucket or the caller. `AccessDenied` may only mean that a key is absent.
pub fn is_about_bucket_or_caller(error: &Error) -> bool {
    has_code(error, &["NoSuchBucket", "InvalidAccessKeyId", "SignatureDoesNotMatch", "RequestTimeTooSkewed"])
}

/// Returns whether an upload may succeed if it is sent again, although its status was 400 or 409.
pub fn is_transient(error: &Error) -> bool {
    has_code(error, &["RequestTimeout", "OperationAborted"])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_goes_on_past_an_empty_page_and_not_in_circles() {
        let bucket = Address::parse(&"s3://team/p".parse().unwrap()).unwrap().resolve(|_| None).unwrap();
        let list = |pages: &[&str]| {
            let pages = std::cell::RefCell::new(pages.iter());
            let start = r#"<ListBucketResult xmlns="http://s3.amazonaws.com/doc/2006-03-01/">"#;
            bucket.list(|_| Ok(format!("{start}{}</ListBucketResult>", pages.borrow_mut().next().unwrap()).into()))
        };
        let more = "<IsTruncated>true</IsTruncated><NextContinuationToken>a</NextContinuationToken>";
        let last = "<Contents><Key>p/v1/signers</Key><Size>7</Size><LastModified>1970-01-01T00:00:01.500Z\
                    </LastModified></Contents><IsTruncated>false</IsTruncated>";
        let [entry] = list(&[more, last]).unwrap().try_into().unwrap();
        assert_eq!((entry.key.as_str(), entry.size, entry.modified), ("v1/signers", 7, Some(1500)));
        assert!(list(&[more, more]).is_err());
        assert!(list(&["<IsTruncated>true</IsTruncated>"]).is_err(), "a cut listing must not pass for a whole one");

        let page = format!(
            r#"<ListBucketResult xmlns="http://s3.amazonaws.com/doc/2006-03-01/">{more}{last}</ListBucketResult>"#
        );
        crate::fuzz::rounds(500, move |rng| {
            let page = rng.mutate(page.as_bytes());
            assert!(bucket.list(|_| Ok(page.clone())).err().is_none_or(|error| error.is_damage()));
        });
    }
}
