//! Handles the server's requests. Only the paths that the format defines are ever opened.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use fs_err as fs;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::{Method, Request, StatusCode, header};
use tokio::io::AsyncWriteExt;
use tokio::task::spawn_blocking;
use tower_http::timeout::TimeoutBody;

use super::access::Access;
use super::reply::{self, Response, plain};
use crate::cache::backend::{Backend, Directory};
use crate::cache::format::{self, MAX_PACK_SIZE, PACKS, ROOT};
use crate::cache::{Error, Result};
use crate::limit;
use crate::watch::Watch;

/// A proxy may keep a pack for a day. It must not keep one for ever, since a push may repair it.
const PACK_LIFETIME: &str = "max-age=86400";

pub struct Site {
    root: PathBuf,
    directory: Directory,
    access: Access,
    pub idle_timeout: Duration,
    watch: Watch,
}

impl Site {
    pub fn new(dir: &Path, access: Access, idle_timeout: Duration, watch: &Watch) -> Result<Self> {
        if access.write.is_some() {
            Directory::new(dir.into()).temporary()?;
        } else if !dir.is_dir() {
            return Err(Error::NoCache(dir.display().to_string()));
        }
        let root = fs::canonicalize(dir)?;
        Ok(Self { directory: Directory::new(root.clone()), root, access, idle_timeout, watch: watch.clone() })
    }

    pub async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Response {
        let writes = !matches!(*request.method(), Method::GET | Method::HEAD);
        let authorization = request.headers().get(header::AUTHORIZATION).map(|value| value.as_bytes());
        if let Err(status) = self.access.check(writes, authorization) {
            return plain(status);
        }
        let key = request.uri().path().trim_start_matches('/').to_owned();
        self.route(request, &key, writes).await.unwrap_or_else(|error| {
            self.watch.warn(format!("cannot answer for `{key}`: {error}"));
            match error {
                Error::Io(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
                    plain(StatusCode::INSUFFICIENT_STORAGE)
                }
                _ => plain(StatusCode::INTERNAL_SERVER_ERROR),
            }
        })
    }

    async fn route(self: &Arc<Self>, request: Request<Incoming>, key: &str, writes: bool) -> Result<Response> {
        match key {
            "" if !writes => return Ok(reply::fresh(StatusCode::OK, "text/plain", "This is a binary cache of drv.\n")),
            ROOT if !writes => {
                let files = self.on_disk(key, |site, _| site.directory.list(&Watch::default())).await?;
                let json = serde_json::to_vec(&files).map_err(io::Error::from)?;
                return Ok(reply::fresh(StatusCode::OK, "application/json", json));
            }
            _ if format::is_key(key) && self.on_disk(key, |site, key| Ok(site.is_inside(key))).await? => {}
            _ => return Ok(plain(StatusCode::NOT_FOUND)),
        }
        let (head, body) = request.into_parts();
        let conditions = [header::IF_MATCH, header::IF_NONE_MATCH, header::IF_UNMODIFIED_SINCE];
        let status = match head.method {
            Method::GET | Method::HEAD => {
                let lifetime = if key.starts_with(PACKS) { PACK_LIFETIME } else { reply::NO_STORE };
                return Ok(reply::file(&self.root.join(key), head, lifetime).await?);
            }
            // Ignoring the condition of a write would destroy what the client means to keep.
            _ if conditions.iter().any(|name| head.headers.contains_key(name)) => StatusCode::NOT_IMPLEMENTED,
            Method::PUT if head.headers.contains_key(header::CONTENT_RANGE) => StatusCode::BAD_REQUEST,
            Method::PUT => self.receive(body, key).await?,
            Method::DELETE => {
                self.on_disk(key, |site, key| site.directory.delete(key, &Watch::default())).await?;
                StatusCode::NO_CONTENT
            }
            _ => StatusCode::NOT_IMPLEMENTED,
        };
        Ok(plain(status))
    }

    /// Runs blocking work. Callers give it a watch of its own, so that a shutdown lets it finish.
    async fn on_disk<T: Send + 'static>(
        self: &Arc<Self>,
        key: &str,
        work: impl FnOnce(&Self, &str) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let site = self.clone();
        let key = key.to_owned();
        spawn_blocking(move || work(&site, &key)).await.map_err(io::Error::from)?
    }

    /// Returns whether a key names a regular file, or none, inside the cache. Anybody who can write in a shared directory
    /// could leave a symlink to the server's own files there, or a pipe.
    fn is_inside(&self, key: &str) -> bool {
        let path = self.root.join(key);
        path.ancestors().find_map(|path| path.canonicalize().ok()).is_some_and(|real| real.starts_with(&self.root))
            && !path.metadata().is_ok_and(|metadata| !metadata.is_file())
    }

    /// Receives an upload. The file appears only when all of it has arrived.
    async fn receive(self: &Arc<Self>, body: Incoming, key: &str) -> Result<StatusCode> {
        let pack = key.strip_prefix(PACKS);
        let most = if pack.is_some() { MAX_PACK_SIZE.into() } else { limit::REPLY_SIZE.get() };
        if body.size_hint().lower() > most {
            return Ok(StatusCode::PAYLOAD_TOO_LARGE);
        }
        let temporary = self.on_disk(key, |site, _| Ok(site.directory.temporary()?)).await?;
        let mut file = tokio::fs::File::from(temporary.as_file().try_clone()?);
        let mut hasher = blake3::Hasher::new();
        let mut body = pin!(TimeoutBody::new(self.idle_timeout, body));
        while let Some(frame) = body.frame().await {
            let Ok(frame) = frame else { return Ok(StatusCode::REQUEST_TIMEOUT) };
            let bytes = frame.into_data().unwrap_or_default();
            if hasher.update(&bytes).count() > most {
                return Ok(StatusCode::PAYLOAD_TOO_LARGE);
            }
            file.write_all(&bytes).await?;
        }
        file.flush().await?;
        if pack.is_some_and(|name| name != hasher.finalize().to_hex().as_str()) {
            return Ok(StatusCode::UNPROCESSABLE_ENTITY);
        }
        self.on_disk(key, |site, key| Ok(site.directory.publish(temporary, key)?)).await?;
        Ok(StatusCode::CREATED)
    }
}
