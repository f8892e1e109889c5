//! Which credentials go to which origin, and how they are kept out of messages.

use std::sync::OnceLock;

use data_encoding::BASE64;
use netrc::Netrc;
use percent_encoding::percent_decode_str;
use url::Url;

use crate::watch::Watch;

/// A query parameter is treated as a secret if its name contains one of these words.
const SECRET_WORDS: [&str; 7] = ["token", "sig", "key", "secret", "passw", "credential", "auth"];

/// The credentials of one request, and the URL that they were given for.
pub(super) struct Credentials {
    first: Url,
    own: Option<String>,
}

impl Credentials {
    /// Removes any login from `url`. The caller's credentials come first, then that login, then `.netrc`.
    pub fn take(url: &mut Url, given: Option<&str>, watch: &Watch) -> Self {
        let decode = |text| percent_decode_str(text).decode_utf8_lossy();
        let inline = (!url.username().is_empty() || url.password().is_some())
            .then(|| basic(&decode(url.username()), &decode(url.password().unwrap_or_default())));
        _ = url.set_username("");
        _ = url.set_password(None);
        let from_netrc = || netrc(url.host_str()?, watch);
        Self { own: given.map(String::from).or(inline).or_else(from_netrc), first: url.clone() }
    }

    /// Takes the `default` login of `.netrc`, once `url` has asked for a login. Returns false if there is none to try.
    ///
    /// Any recipe can name any host, so that login is never volunteered.
    pub fn answer_challenge(&mut self, url: &Url, watch: &Watch) -> bool {
        if self.own.is_some() {
            return false;
        }
        self.own = netrc("default", watch);
        self.own.is_some() && self.authorization(url, watch) == self.own
    }

    /// Returns the `Authorization` header for `url`, which may be the target of a redirect.
    pub fn authorization(&self, url: &Url, watch: &Watch) -> Option<String> {
        let first = &self.first;
        if url.host() != first.host() {
            return netrc(url.host_str()?, watch).filter(|_| url.scheme() == "https" || first.scheme() == "http");
        }
        let upgraded = url.scheme() == "https" && url.port().is_none() && first.port().is_none();
        self.own.clone().filter(|_| url.origin() == first.origin() || upgraded)
    }
}

fn netrc(machine: &str, watch: &Watch) -> Option<String> {
    static NETRC: OnceLock<Option<Netrc>> = OnceLock::new();
    let load = || {
        let path = Netrc::get_file()?;
        // The parser's own message quotes the file, which may be a password.
        let warn = |_: &_| watch.warn(format!("`{}` is unreadable or malformed, and so not used", path.display()));
        Netrc::from_file(&path).inspect_err(warn).ok()
    };
    NETRC.get_or_init(load).as_ref()?.hosts.get(machine).map(|entry| basic(&entry.login, &entry.password))
}

/// The value of an `Authorization` header.
pub fn basic(user: &str, password: &str) -> String {
    format!("Basic {}", BASE64.encode(format!("{user}:{password}").as_bytes()))
}

/// Removes the user and password from `url`, and hides the values of query parameters that are named like secrets. The
/// URL need not be well formed.
pub fn redact(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else { return url.into() };
    let (authority, rest) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let host = authority.rsplit('@').next().unwrap_or(authority);
    let url = format!("{scheme}://{host}{rest}");
    let Some((resource, query)) = url.split_once('?') else { return url };
    let hide = |pair: &str| match pair.split_once('=') {
        Some((name, _)) if SECRET_WORDS.iter().any(|word| name.to_lowercase().contains(word)) => format!("{name}=…"),
        _ => pair.into(),
    };
    format!("{resource}?{}", query.split('&').map(hide).collect::<Vec<_>>().join("&"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn redaction_hides_secrets_and_nothing_else() {
        for (url, shown) in [
            ("https://me:p@ss@example.org:8/a@b", "https://example.org:8/a@b"),
            ("https://token@example.org", "https://example.org"),
            ("https://example.org/a?v=2&X-Amz-Signature=abc", "https://example.org/a?v=2&X-Amz-Signature=…"),
            ("https://example.org?token=abc", "https://example.org?token=…"),
            ("git@example.org:a/b.git", "git@example.org:a/b.git"),
            ("file:///a b/c", "file:///a b/c"),
        ] {
            assert_eq!(redact(url), shown);
        }
    }

    #[test]
    fn credentials_stay_with_their_origin() {
        let watch = Watch::default();
        let credentials = Credentials::take(&mut "http://me:a%20b@drv.invalid/a".parse().unwrap(), None, &watch);
        let sent = |url: &str| credentials.authorization(&url.parse().unwrap(), &watch);
        assert_eq!(sent("http://drv.invalid/b"), Some(basic("me", "a b")));
        assert_eq!(sent("https://drv.invalid/b"), Some(basic("me", "a b")));
        assert_eq!(sent("http://drv.invalid:81/b"), None);
        assert_eq!(sent("http://other.drv.invalid/b"), None);
    }
}
