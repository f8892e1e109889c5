//! Serves a cache's directory over HTTP. This file has connections, TLS and shutdown; [`site`] has the requests.

mod access;
mod reply;
mod site;

pub use access::Token;

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use fs_err as fs;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::socket::{setsockopt, sockopt};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::{Error, Result};
use crate::http;
use crate::watch::{TICK, Watch};
use access::Access;
use site::Site;

/// Requests that are under way may take this long once the server is told to stop.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);
const BACKLOG: u32 = 4096;
const MAX_HEADER_SIZE: usize = 256 << 10;

pub struct Options {
    pub dir: PathBuf,
    pub listen: SocketAddr,
    /// Without this token, anybody may read.
    pub read_token: Option<Token>,
    /// Without this token, nobody may write.
    pub write_token: Option<Token>,
    /// These are the PEM files of the certificate chain and of its key.
    pub tls: Option<(PathBuf, PathBuf)>,
    pub idle_timeout: Duration,
    pub max_connections: u32,
}

/// A server that has bound its socket, but does not answer yet.
pub struct Server {
    listener: TcpListener,
    runtime: Runtime,
    site: Arc<Site>,
    tls: Option<TlsAcceptor>,
    max_connections: u32,
}

impl Server {
    pub fn bind(options: Options, watch: &Watch) -> Result<Self> {
        let Options { dir, listen, read_token, write_token, tls, idle_timeout, max_connections } = options;
        let tls = match tls {
            Some((chain, key)) => Some(acceptor(&chain, &key)?),
            None => None,
        };
        let site = Site::new(&dir, Access { read: read_token, write: write_token }, idle_timeout, watch)?;
        // Each connection takes a socket and a file, and the usual soft limit is 1,024.
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).map_err(io::Error::from)?;
        _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
        let runtime = Runtime::new()?;
        let listener = runtime.block_on(async {
            let socket = if listen.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(listen)?;
            socket.listen(BACKLOG)
        });
        let listener = listener.map_err(|error| Error::Listen(listen, error))?;
        Ok(Self { listener, runtime, site: Arc::new(site), tls, max_connections })
    }

    pub fn url(&self) -> Result<String> {
        Ok(format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.listener.local_addr()?))
    }

    /// Answers until the watch says to stop.
    pub fn run(self, watch: &Watch) {
        let Self { listener, runtime, site, tls, max_connections } = self;
        let permits = Arc::new(Semaphore::new(max_connections as usize));
        let connections = GracefulShutdown::new();
        runtime.block_on(async {
            while watch.check().is_ok() {
                // A client beyond the limit of connections waits in the kernel's queue.
                let Ok(Ok(permit)) = timeout(TICK, permits.clone().acquire_owned()).await else { continue };
                match timeout(TICK, listener.accept()).await {
                    Ok(Ok((stream, _))) => {
                        let connection = connect(stream, tls.clone(), site.clone(), connections.watcher());
                        tokio::spawn(async move {
                            _ = connection.await;
                            drop(permit);
                        });
                    }
                    // The server is out of descriptors or memory, which ends as other connections close.
                    Ok(Err(_)) => sleep(TICK).await,
                    Err(_) => {}
                }
            }
            drop(listener);
            _ = timeout(SHUTDOWN_TIMEOUT, connections.shutdown()).await;
        });
    }
}

#[expect(deprecated, reason = "the provider is the one that `http::install_crypto` chose")]
fn acceptor(chain: &Path, key: &Path) -> Result<TlsAcceptor> {
    let bad = |path: &Path, why: &str| Error::Tls(format!("`{}` {why}", path.display()));
    let certificates: Vec<_> = CertificateDer::pem_slice_iter(&fs::read(chain)?).map_while(|it| it.ok()).collect();
    if certificates.is_empty() {
        return Err(bad(chain, "holds no certificate"));
    }
    let secret = PrivateKeyDer::from_pem_slice(&fs::read(key)?).map_err(|_| bad(key, "holds no private key"))?;
    http::install_crypto();
    let config = rustls::ServerConfig::builder().with_no_client_auth().with_single_cert(certificates, secret);
    Ok(Arc::new(config.map_err(|error| bad(key, &format!("does not fit the certificate: {error}")))?).into())
}

/// Serves one connection. Its failure concerns only its client, who sees it.
async fn connect(stream: TcpStream, tls: Option<TlsAcceptor>, site: Arc<Site>, watcher: Watcher) -> io::Result<()> {
    stream.set_nodelay(true)?;
    // hyper times out a client that sends nothing. This option makes the kernel drop one that reads nothing.
    setsockopt(&stream, sockopt::TcpUserTimeout, &(site.idle_timeout.as_millis().min(i32::MAX as u128) as u32))?;
    match tls {
        Some(tls) => serve_http(timeout(site.idle_timeout, tls.accept(stream)).await??, site, watcher).await,
        None => serve_http(stream, site, watcher).await,
    }
}

async fn serve_http(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    site: Arc<Site>,
    watcher: Watcher,
) -> io::Result<()> {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(site.idle_timeout).max_buf_size(MAX_HEADER_SIZE);
    let service = service_fn(move |request| {
        let site = site.clone();
        async move { Ok::<_, Infallible>(site.answer(request).await) }
    });
    watcher.watch(http.serve_connection(TokioIo::new(stream), service)).await.map_err(io::Error::other)
}
