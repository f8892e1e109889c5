//! `drv serve`

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use super::{Context, Result};
use crate::cache::serve::{Options, Server, Token};
use crate::limit::parse_duration;

/// Serve a cache's directory over HTTP, and print its URL
///
/// It listens on loopback and is read-only unless told otherwise. SIGINT or SIGTERM ends it, once the requests that are
/// under way have been answered.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  drv serve /srv/cache --listen 0.0.0.0:7373 --write-token-file push.token")]
pub struct Args {
    /// The cache's directory
    dir: PathBuf,
    /// Where to listen; port 0 takes a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7373", value_parser = address)]
    listen: SocketAddr,
    /// Take uploads from those who have the token in this file
    #[arg(long, value_name = "FILE")]
    write_token_file: Option<PathBuf>,
    /// Let only those read who have the token in this file, or the one to write
    #[arg(long, value_name = "FILE")]
    read_token_file: Option<PathBuf>,
    /// Speak HTTPS, with the certificate chain in this PEM file
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Drop a connection on which nothing moves for this long
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = timeout)]
    idle_timeout: Duration,
    /// Let further clients wait while this many are connected
    #[arg(long, value_name = "N", default_value_t = 4096, value_parser = clap::value_parser!(u32).range(1..1 << 24))]
    max_connections: u32,
}

fn address(text: &str) -> std::result::Result<SocketAddr, &'static str> {
    let first = text.trim().to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
    first.ok_or("write a host and a port, like `127.0.0.1:7373` or `[::]:443`")
}

fn timeout(text: &str) -> std::result::Result<Duration, String> {
    let duration = parse_duration(text).map_err(|error| error.to_string())?;
    let is_sane = (Duration::from_millis(1)..=Duration::from_secs(86400)).contains(&duration);
    if is_sane { Ok(duration) } else { Err("it must be between `1ms` and `1d`".into()) }
}

pub fn run(args: Args, cx: &Context) -> Result<()> {
    let Args { dir, listen, idle_timeout, max_connections, .. } = args;
    let read_token = args.read_token_file.as_deref().map(Token::read).transpose()?;
    let write_token = args.write_token_file.as_deref().map(Token::read).transpose()?;
    let tls = args.tls_cert.zip(args.tls_key);
    if tls.is_none() && !listen.ip().is_loopback() && (read_token.is_some() || write_token.is_some()) {
        cx.watch.warn("tokens will cross the network in the clear; `--tls-cert` and `--tls-key` prevent that");
    }
    let serving = format!("serving `{}`{}", dir.display(), if write_token.is_some() { "" } else { ", read-only" });
    let options = Options { dir, listen, read_token, write_token, tls, idle_timeout, max_connections };
    let server = Server::bind(options, &cx.watch)?;
    note!("{serving}");
    out!("{}", server.url()?)?;
    server.run(&cx.watch);
    Ok(())
}
