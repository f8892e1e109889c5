//! The one HTTP client: proxies, certificates, credentials, redirects and retries, behind a blocking interface.
//!
//! reqwest's own blocking client cannot be interrupted, so this one waits on the asynchronous one, a tick at a time.

mod credentials;
mod error;
mod request;
mod response;

pub use credentials::{basic, redact};
pub use error::{Cause, Error};
pub use request::{Patience, Request};
pub use reqwest::Method;
pub use response::Response;

use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::Runtime;
use url::Url;

use crate::watch::{TICK, Watch};
use credentials::Credentials;

const MAX_REDIRECTS: usize = 20;

/// Costs nothing until it is first used. Clones share their connections.
#[derive(Clone, Default)]
pub struct Client(Arc<Pools>);

/// Plain HTTP has its own pool, so that it neither waits for the system's certificates nor needs any.
#[derive(Default)]
struct Pools {
    plain: OnceLock<Result<reqwest::Client, String>>,
    secure: OnceLock<Result<reqwest::Client, String>>,
}

impl Client {
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives the reply whatever its status, once the request's patience with passing faults is used up.
    pub fn send(&self, request: &Request, watch: &Watch) -> Result<Response, Error> {
        let mut failures = 0;
        loop {
            let outcome = self.follow(request, watch);
            failures += 1;
            let pause = match &outcome {
                Ok(response) if response.is_passing() => request.patience.pause(failures, response.retry_after()),
                Err(cause) if cause.is_passing() => request.patience.pause(failures, None),
                _ => None,
            };
            let Some(pause) = pause else { return outcome.map_err(|cause| Error::new(&request.url, cause)) };
            watch.sleep(pause).map_err(|stop| Error::new(&request.url, stop.into()))?;
        }
    }

    fn follow(&self, request: &Request, watch: &Watch) -> Result<Response, Cause> {
        let mut url = Url::parse(request.url.trim()).map_err(|error| Cause::Malformed(error.to_string()))?;
        let credentials = Credentials::take(&mut url, request.authorization.as_deref(), watch);
        for _ in 0..=MAX_REDIRECTS {
            let authorization = credentials.authorization(&url, watch).filter(|_| !request.anonymous);
            let response = self.exchange(request, &url, authorization, watch)?;
            // Only 307 and 308 promise that an upload means the same at the new place.
            let moved = match response.status() {
                301..=303 => matches!(request.method, Method::GET | Method::HEAD),
                status => matches!(status, 307 | 308),
            };
            match response.header("location") {
                Some(location) if moved => {
                    url = url.join(location).map_err(|error| Cause::Malformed(format!("its redirect: {error}")))?;
                }
                _ => return Ok(response),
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
        for (name, value) in request.headers.iter().cloned().chain(authorization.map(|value| ("authorization", value)))
        {
            builder = builder.header(name, value);
        }
        let pulse = Pulse::new(request.patience.stall);
        if let Some(upload) = request.upload(&pulse) {
            builder = builder.body(upload);
        }
        let reply = pulse.wait(async { builder.send().await }, watch)?;
        Ok(Response::new(&request.url, reply, pulse, watch))
    }

    fn pool(&self, url: &Url) -> Result<&reqwest::Client, Cause> {
        let secure_proxy = |name| std::env::var(name).is_ok_and(|proxy| proxy.starts_with("https:"));
        let secure = match url.scheme() {
            "https" => true,
            "http" => ["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"].into_iter().any(secure_proxy),
            scheme => return Err(Cause::Malformed(format!("`{scheme}:` is neither `http:` nor `https:`"))),
        };
        let pool = if secure { &self.0.secure } else { &self.0.plain }.get_or_init(|| {
            install_crypto();
            let builder = reqwest::Client::builder()
                .user_agent(concat!("drv/", env!("CARGO_PKG_VERSION")))
                .redirect(reqwest::redirect::Policy::none());
            if secure { builder } else { builder.tls_certs_only([]) }.build().map_err(|error| error::root(&error))
        });
        pool.as_ref().map_err(|reason| Cause::Tls(reason.clone()))
    }
}

/// Chooses the cryptography of every TLS connection of this process, a server's too.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, but the provider that has is slow to build")]
pub fn install_crypto() {
    // This fails only when it has been done before.
    _ = rustls::crypto::ring::default_provider().install_default();
}

/// The time at which a transfer last moved, which is all that a time-out looks at.
#[derive(Clone)]
struct Pulse {
    last: Arc<Mutex<Instant>>,
    stall: Duration,
}

impl Pulse {
    fn new(stall: Duration) -> Self {
        Self { last: Arc::new(Mutex::new(Instant::now())), stall }
    }

    fn beat(&self) {
        *self.last.lock() = Instant::now();
    }

    fn wait<T>(&self, work: impl Future<Output = reqwest::Result<T>>, watch: &Watch) -> Result<T, Cause> {
        self.beat();
        runtime()?.block_on(async {
            let mut work = pin!(work);
            loop {
                watch.check()?;
                match tokio::time::timeout(TICK, &mut work).await {
                    Ok(outcome) => return Ok(outcome?),
                    Err(_) if self.last.lock().elapsed() > self.stall => return Err(Cause::Stalled(self.stall)),
                    Err(_) => {}
                }
            }
        })
    }
}

/// Never dropped, because that would wait for a name look-up that hangs.
fn runtime() -> Result<&'static Runtime, Cause> {
    static RUNTIME: OnceLock<std::io::Result<Runtime>> = OnceLock::new();
    let start = || tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    RUNTIME.get_or_init(start).as_ref().map_err(|error| Cause::Connection(error.to_string()))
}
