//! The pulling side of the OCI distribution protocol, with basic and token authentication.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use serde_json::Value;
use url::{Host, Url, form_urlencoded};

use super::challenge::{self, Challenge};
use super::login::{self, DOCKER_HUB, Login};
use super::manifest::{Blob, MEDIA_TYPES};
use crate::fetch::receive::Downloaded;
use crate::fetch::transfer::Expected;
use crate::fetch::{Error, Fetcher, Result};
use crate::http::{self, Method, Request, Response, redact};
use crate::limit;
use crate::watch::Watch;

pub struct Registry<'a> {
    fetcher: &'a Fetcher<'a>,
    host: String,
    name: String,
    /// The URL under which `/v2/` is served.
    origin: Mutex<Url>,
    authorization: Mutex<Option<String>>,
    has_answered: AtomicBool,
}

/// Splits a repository into its host, origin and name by Docker's rules. A leading `http://` selects plain HTTP.
fn locate(repository: &str) -> Option<(String, Url, String)> {
    let (scheme, rest) = repository.split_once("://").map_or((None, repository), |(scheme, rest)| (Some(scheme), rest));
    let (host, name) = match rest.split_once('/') {
        Some((first, name)) if scheme.is_some() || first == "localhost" || first.contains(['.', ':']) => (first, name),
        _ => (DOCKER_HUB, rest),
    };
    let is_part = |part: &str| {
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        part.starts_with(is_plain) && part.chars().all(|c| is_plain(c) || "._-".contains(c))
    };
    if !name.split('/').all(is_part) {
        return None;
    }
    let host = login::host_of(host);
    if host == DOCKER_HUB {
        let name = if name.contains('/') { name.into() } else { format!("library/{name}") };
        return Some((host.into(), "https://registry-1.docker.io".parse().ok()?, name));
    }
    let is_loopback = match Url::parse(&format!("https://{host}")).ok()?.host()? {
        Host::Domain(domain) => domain == "localhost",
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.is_loopback(),
    };
    let origin = format!("{}://{host}", scheme.unwrap_or(if is_loopback { "http" } else { "https" }));
    Some((host.into(), origin.parse().ok().filter(|_| !host.contains('@'))?, name.into()))
}

fn first_text<'a>(object: &'a Value, keys: [&str; 2]) -> Option<&'a str> {
    keys.iter().find_map(|key| object[key].as_str().filter(|text| !text.is_empty()))
}

impl<'a> Registry<'a> {
    pub fn new(fetcher: &'a Fetcher, repository: &str) -> Result<Self> {
        let (host, origin, name) = locate(repository).ok_or_else(|| {
            let hint = "write `HOST/NAME@sha256:…`, with the name in lower case";
            Error::refused(format!("`{}` is not an image's repository", redact(repository)), hint)
        })?;
        Ok(Self { fetcher, host, name, origin: origin.into(), authorization: None.into(), has_answered: false.into() })
    }

    pub fn has_answered(&self) -> bool {
        self.has_answered.load(Relaxed)
    }

    pub fn get(&self, blob: &Blob, watch: &Watch) -> Result<Downloaded> {
        let digest: String = blob.pin.digests().map(|(algorithm, hex)| format!("{algorithm}:{hex}")).collect();
        self.request(
            blob.section,
            &digest,
            Expected { pin: Some(&blob.pin), size: blob.size, limit: blob.limit },
            watch,
        )
    }

    /// Downloads a manifest or a blob. `reference` is a digest, or a manifest's tag.
    pub fn request(&self, section: &str, reference: &str, expected: Expected, watch: &Watch) -> Result<Downloaded> {
        let url = format!("{}v2/{}/{section}/{reference}", self.origin.lock(), self.name);
        if self.fetcher.options.offline {
            return Err(Error::Offline(url));
        }
        let accepted = if section == "manifests" { MEDIA_TYPES.join(", ") } else { "*/*".into() };
        let send = |request: Request| self.send(&request.header("accept", &accepted), &url, watch);
        match self.fetcher.download(&url, expected, &send, watch) {
            // A server that requires TLS answers plain HTTP with a 400.
            Err(Error::Http(http::Error { cause: http::Cause::Status(status), .. }))
                if status == 400 && url.starts_with("http:") && !self.has_answered() =>
            {
                _ = self.origin.lock().set_scheme("https");
                self.request(section, reference, expected, watch)
            }
            outcome => outcome.inspect(|_| self.has_answered.store(true, Relaxed)),
        }
    }

    /// Sends a request, and authenticates if the registry asks. A token lasts minutes, so any request may need a new one.
    fn send(&self, request: &Request, url: &str, watch: &Watch) -> Result<Response> {
        let send = |authorization| self.fetcher.client.send(&request.clone().authorization(authorization), watch);
        let cached = self.authorization.lock().clone();
        let mut response = send(cached)?;
        // The login goes only to the registry itself, never to the target of a redirect.
        if response.status() == 401
            && response.url().origin() == self.origin.lock().origin()
            && let Some(authorization) = self.authorize(&response, watch)?
        {
            *self.authorization.lock() = Some(authorization.clone());
            response = send(Some(authorization))?;
        }
        match response.status() {
            401 | 403 | 404 | 429 => Err(self.refusal(url, response)),
            _ => Ok(response),
        }
    }

    fn authorize(&self, response: &Response, watch: &Watch) -> Result<Option<String>> {
        let challenges: Vec<_> = response.headers("www-authenticate").flat_map(challenge::parse).collect();
        match (challenges.iter().find(|it| it.scheme == "bearer"), login::find(&self.host, watch)) {
            (Some(bearer), login) => Ok(Some(format!("Bearer {}", self.token(bearer, login, watch)?))),
            (None, login) => Ok(login.and_then(Login::basic)),
        }
    }

    fn token(&self, challenge: &Challenge, login: Option<Login>, watch: &Watch) -> Result<String> {
        let parameter = |name| challenge.parameters.get(name).map(String::as_str);
        let is_safe = |realm: &Url| realm.scheme() == "https" || self.origin.lock().scheme() == "http";
        let realm = parameter("realm").and_then(|realm| Url::parse(realm).ok()).filter(is_safe);
        let mut realm = realm.ok_or_else(|| Error::miss(&self.host, "it names no HTTPS server to get a token from"))?;
        let scope = format!("repository:{}:pull", self.name);
        let service = parameter("service").map(|service| ("service", service));
        let pairs = service.into_iter().chain([("scope", parameter("scope").unwrap_or(&scope))]);
        let place = redact(realm.as_str());

        let request = if let Some(Login::Identity(token)) = &login {
            let grant = [("grant_type", "refresh_token"), ("client_id", "drv"), ("refresh_token", token)];
            let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).extend_pairs(grant).finish();
            Request::new(Method::POST, realm).header("content-type", "application/x-www-form-urlencoded").body(form)
        } else {
            // A challenge separates its scopes by spaces, and a query repeats the parameter.
            for (name, value) in pairs {
                let values = value.split(|c| c == ' ' && name == "scope");
                realm.query_pairs_mut().extend_pairs(values.map(|value| (name, value)));
            }
            Request::get(realm)
        };
        let request = request.authorization(login.and_then(Login::basic));
        let response = self.fetcher.client.send(&request.retry_policy(self.fetcher.retry_policy()), watch)?;
        if response.status() != 200 {
            return Err(self.refusal(&place, response));
        }
        let bytes = limit::REPLY_SIZE.read(response).map_err(|error| Error::miss(&place, error))?;
        let reply: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let token = first_text(&reply, ["token", "access_token"]);
        token.map(String::from).ok_or_else(|| Error::miss(place, "its reply holds no token"))
    }

    /// Builds the error for a refused request, with the registry's own message if it sent one.
    fn refusal(&self, place: &str, response: Response) -> Error {
        let status = response.status();
        let reply: Value =
            serde_json::from_slice(&limit::REPLY_SIZE.read(response).unwrap_or_default()).unwrap_or_default();
        // The specification requires `code`, and makes `message` optional.
        let message = first_text(&reply["errors"][0], ["message", "code"]);
        let message = message.map(|text| format!(": {:.300}", text.escape_debug().to_string()));
        let hint = match status {
            404 => "check the repository and the digest; a registry may drop an image that no tag names".into(),
            429 => format!("wait, or `docker login {}` for a higher limit", self.host),
            400..500 => format!("if the name is right, the image is private: run `docker login {}`", self.host),
            _ => "the fault is the registry's; try again later".into(),
        };
        Error::miss(place, format!("HTTP {status}{}", message.unwrap_or_default())).with_hint(hint)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repositories_are_found_by_dockers_rules() {
        let found = |repository| locate(repository).map(|(_, origin, name)| format!("{origin}{name}"));
        assert_eq!(found("ubuntu"), found("docker.io/library/ubuntu"));
        assert_eq!(found("rocm/dev"), found("index.docker.io/rocm/dev"));
        assert!(found("docker.io/ubuntu").unwrap().ends_with("/library/ubuntu"));
        for (repository, url) in [
            ("r.invalid:8443/a/b", "https://r.invalid:8443/a/b"),
            ("localhost/a", "http://localhost/a"),
            ("[::1]:5000/a", "http://[::1]:5000/a"),
            ("http://lab/a", "http://lab/a"),
        ] {
            assert_eq!(found(repository).unwrap(), url);
        }
        for wrong in ["r.invalid/a/../b", "r.invalid/a?b", "Ubuntu", "r.invalid/", "me:pw@r.invalid/a"] {
            assert_eq!(found(wrong), None, "{wrong}");
        }
    }
}
