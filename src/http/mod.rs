//! The one HTTP client: proxies, certificates, credentials, redirects and retries, behind a blocking interface.

mod credentials;
mod error;
mod proxy;
mod request;
mod response;
mod stall_timer;

pub use credentials::{basic, redact};
pub use error::{Cause, Error};
pub use proxy::pass_proxy_to;
pub use request::{Request, RetryPolicy};
pub use reqwest::Method;
pub use response::Response;

use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use url::Url;

use crate::watch::Watch;
use credentials::Credentials;
use stall_timer::StallTimer;

const MAX_REDIRECTS: usize = 20;

/// The client is set up at its first use. Clones share their connections.
#[derive(Clone, Default)]
pub struct Client(Arc<Pools>);

/// Plain HTTP has its own pool, so that it neither waits for the system's certificates nor needs any.
#[derive(Default)]
struct Pools {
    plain: OnceLock<Result<reqwest::Client, String>>,
    secure: OnceLock<Result<reqwest::Client, String>>,
    /// These certificate authorities replace the system's.
    authorities: Option<Vec<reqwest::Certificate>>,
}

impl Client {
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes a client that trusts the certificate authorities in a PEM file, and not the system's.
    pub fn trusting_only(bundle: &Path) -> Result<Self, String> {
        let pem = std::fs::read(bundle).map_err(|error| error.to_string())?;
        let authorities = reqwest::Certificate::from_pem_bundle(&pem).map_err(|error| error::root(&error))?;
        if authorities.is_empty() {
            return Err("it holds no certificate in PEM form".into());
        }
        Ok(Self(Arc::new(Pools { authorities: Some(authorities), ..Pools::default() })))
    }

    /// Sends the request, and retries transient failures as its policy allows. The last reply is returned whatever its
    /// status.
    pub fn send(&self, request: &Request, watch: &Watch) -> Result<Response, Error> {
        let start = Instant::now();
        let mut failures = 0;
        loop {
            let outcome = self.follow(request, watch);
            failures += 1;
            let pause = match &outcome {
                Ok(response) if response.is_transient() => request.retry_policy.pause(failures, response.retry_after()),
                Err(cause) if cause.is_transient() => request.retry_policy.pause(failures, None),
                _ => None,
            };
            let pause = pause.filter(|&pause| start.elapsed() + pause < request.retry_policy.window);
            let Some(pause) = pause else { return outcome.map_err(|cause| Error::new(&request.url, cause)) };
            watch.sleep(pause).map_err(|stop| Error::new(&request.url, stop.into()))?;
        }
    }

    fn follow(&self, request: &Request, watch: &Watch) -> Result<Response, Cause> {
        let mut url = Url::parse(request.url.trim()).map_err(|error| Cause::Malformed(error.to_string()))?;
        let mut credentials = Credentials::take(&mut url, request.authorization.as_deref(), watch);
        for _ in 0..=MAX_REDIRECTS {
            let authorization = credentials.authorization(&url, watch).filter(|_| !request.anonymous);
            let response = self.exchange(request, &url, authorization, watch)?;
            match redirect(&request.method, &response)? {
                Some(next) => url = next,
                None if response.status() == 401 && !request.anonymous && credentials.answer_challenge(&url, watch) => {
                }
                None => return Ok(response),
            }
        }
        Err(Cause::Redirects)
    }

    fn exchange(
        &self,
        request: &Request,
        url: &Url,
        authorization: Option<String>,
        watch: &Watch,
    ) -> Result<Response, Cause> {
        let mut builder = self.pool(url)?.request(request.method.clone(), url.clone());
        // Without this header a server may choose any content coding, and a range would count the encoded bytes.
        builder = builder.header("accept-encoding", "identity");
        for (name, value) in &request.headers {
            builder = builder.header(*name, value);
        }
        if let Some(value) = authorization {
            builder = builder.header("authorization", value);
        }
        let timer = StallTimer::new(request.retry_policy.stall);
        if let Some(upload) = request.upload(&timer) {
            builder = builder.body(upload);
        }
        let reply = timer.wait(async { builder.send().await }, watch)?;
        Ok(Response::new(&request.url, reply, timer, watch))
    }

    fn pool(&self, url: &Url) -> Result<&reqwest::Client, Cause> {
        let secure = match url.scheme() {
            "https" => true,
            "http" => proxy::needs_tls(),
            scheme => return Err(Cause::Malformed(format!("`{scheme}:` is neither `http:` nor `https:`"))),
        };
        let pool = if secure { &self.0.secure } else { &self.0.plain }.get_or_init(|| {
            install_crypto();
            let builder = reqwest::Client::builder()
                .user_agent(concat!("drv/", env!("CARGO_PKG_VERSION")))
                .redirect(reqwest::redirect::Policy::none());
            let builder = if proxy::is_off() { builder.no_proxy() } else { builder };
            let builder = match &self.0.authorities {
                _ if !secure => builder.tls_certs_only([]),
                Some(authorities) => builder.tls_certs_only(authorities.clone()),
                None => builder,
            };
            builder.build().map_err(|error| error::root(&error))
        });
        pool.as_ref().map_err(|reason| Cause::Tls(reason.clone()))
    }
}

/// Returns the target of a redirect that should be followed.
fn redirect(method: &Method, response: &Response) -> Result<Option<Url>, Cause> {
    // Only 307 and 308 promise that an upload means the same at the new place.
    let has_moved = match response.status() {
        301..=303 => matches!(*method, Method::GET | Method::HEAD),
        status => matches!(status, 307 | 308),
    };
    let Some(location) = response.header("location").filter(|_| has_moved) else { return Ok(None) };
    let next = response.url().join(location).map_err(|error| Cause::Malformed(format!("its redirect: {error}")))?;
    // drv uses POST only to send a login, which must not go to another origin.
    Ok(Some(next).filter(|next| method != Method::POST || next.origin() == response.url().origin()))
}

/// Installs the cryptography provider for every TLS connection of this process, including those of `drv serve`.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, but the provider that has is slow to build")]
pub fn install_crypto() {
    // This fails only when it has been done before.
    _ = rustls::crypto::ring::default_provider().install_default();
}
