//! URLs, hashes, commits and image digests, checked alike in recipes and manifests.

use percent_encoding::percent_decode_str;
use url::Url;

use crate::derivation::{Download, Image, Pin};
use crate::http::redact;
use crate::recipe::Result;
use crate::recipe::syntax::document::{At, Text};

pub fn url(text: &Text) -> Result<Url> {
    match Url::parse(&text.text) {
        Ok(url) if matches!(url.scheme(), "http" | "https" | "file") => Ok(url),
        _ => Err((text.at.error(format!("`{}` is not an `http`, `https` or `file` URL", redact(&text.text))))
            .with_hint("a URL starts with `https://`; a source takes files beside the recipe with `path`")),
    }
}

/// The last part of a URL's path.
pub fn file_name(url: &Url) -> String {
    let last = url.path().rsplit('/').find(|part| !part.is_empty()).unwrap_or("download");
    percent_decode_str(last).decode_utf8_lossy().replace('/', "_")
}

pub fn download(urls: &[Text], at: &At) -> Result<Download> {
    let parsed = urls.iter().map(url).collect::<Result<Vec<_>>>()?;
    let file_name = file_name(parsed.first().ok_or_else(|| at.error("`urls` is empty"))?);
    Ok(Download { urls: urls.iter().map(|url| url.text.clone()).collect(), file_name, ..Download::default() })
}

/// Parses a pin. `at` and `download` are used only in the error messages.
pub fn pin(sha256: Option<&Text>, sha512: Option<&Text>, at: &At, download: &Download) -> Result<Pin> {
    let url = download.urls.first().map_or("URL".into(), |url| redact(url));
    let hint = || format!("`drv hash {}` gives the `sha256` to paste", shlex::try_quote(&url).unwrap_or_default());
    // `sha256` is checked alone first, so that an error in it points at its own line.
    if let Some(sha256) = sha256 {
        sha256.parse(|text| Pin::parse(Some(text), None)).map_err(|error| error.with_hint(hint()))?;
    }
    let Some(last) = sha512.or(sha256) else {
        return Err(at.error(format!("`{}` has no pin", download.file_name)).with_hint(hint()));
    };
    let [sha256, sha512] = [sha256, sha512].map(|hash| hash.map(|hash| hash.text.as_str()));
    last.parse(|_| Pin::parse(sha256, sha512)).map_err(|error| error.with_hint(hint()))
}

pub fn is_commit(rev: &str) -> bool {
    matches!(rev.len(), 40 | 64) && rev.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub fn commit(rev: &Text, url: &str) -> Result<String> {
    if is_commit(&rev.text) {
        return Ok(rev.text.to_ascii_lowercase());
    }
    let hint = format!("a branch or tag can move; `git ls-remote {}` gives the commit of each", redact(url));
    Err(rev.at.error(format!("`{}` is not a full commit hash of 40 hex digits", rev.text)).with_hint(hint))
}

/// Parses `REPOSITORY[:TAG]@sha256:HEX`. The tag is ignored.
pub fn image(reference: &Text) -> Result<Image> {
    let Some((name, digest)) = reference.text.split_once("@sha256:").filter(|(name, _)| !name.is_empty()) else {
        return Err((reference.at.error(format!("the image `{}` is not pinned by a digest", reference.text)))
            .with_hint("write `REPOSITORY@sha256:…`; `skopeo inspect` or `docker images --digests` gives the digest"));
    };
    let repository = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(name, |(untagged, _)| untagged);
    Ok(Image { repository: repository.into(), digest: reference.parse(|_| Pin::parse(Some(digest), None))? })
}

/// Appends each name in `route` to a directory's URL, with escaping. The name `..` goes up one level.
pub fn follow(dir: &Url, route: &[&str]) -> Url {
    let mut url = dir.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty();
        for &part in route {
            if part == ".." {
                path.pop()
            } else {
                path.push(part)
            };
        }
    }
    url
}
