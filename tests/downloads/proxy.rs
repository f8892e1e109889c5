//! A company's network: a site that only the proxy can reach, signed by the company's own authority.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::sync::Arc;

use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::{ServerConfig, ServerConnection, Stream};

use crate::support::*;

pub struct Company {
    pub proxy: Server,
    /// Nothing listens on its port.
    pub host: String,
    authority: PathBuf,
}

impl Company {
    pub fn serving(s: &Space, dir: &str) -> Self {
        let new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
        sh(s.dir(), &format!("{new} -subj /CN=company -keyout ca.key -out ca.pem"));
        let leaf = "-addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE";
        sh(
            s.dir(),
            &format!("{new} -subj /CN=localhost -keyout site.key -out site.pem -CA ca.pem -CAkey ca.key {leaf}"),
        );
        let chain = vec![CertificateDer::from_pem_file(s.path("site.pem")).unwrap()];
        let key = PrivateKeyDer::from_pem_file(s.path("site.key")).unwrap();
        #[expect(deprecated, reason = "ring is the one provider that is built")]
        let config = Arc::new(ServerConfig::builder().with_no_client_auth().with_single_cert(chain, key).unwrap());

        let dir = s.path(dir);
        let proxy = Server::start(move |_, tunnel| {
            _ = tunnel.write_all(b"HTTP/1.1 200 X\r\n\r\n");
            let mut session = ServerConnection::new(config.clone()).unwrap();
            let mut site = Stream::new(&mut session, tunnel);
            let lines = BufReader::new(&mut site).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let Some(path) = head.first().and_then(|line| line.split([' ', '?']).nth(1)) else { return };
            let path = percent_encoding::percent_decode_str(&path[1..]).decode_utf8_lossy();
            let (status, body) = std::fs::read(dir.join(&*path)).map_or((404, Vec::new()), |body| (200, body));
            let head = format!("HTTP/1.1 {status} X\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
            _ = site.write_all(&[head.into_bytes(), body].concat());
            site.conn.send_close_notify();
            _ = site.flush();
        });
        Self { proxy, host: format!("localhost:{}", free_port()), authority: s.path("ca.pem") }
    }

    pub fn url(&self, path: &str) -> String {
        format!("https://{}/{path}", self.host)
    }

    pub fn behind(&self, drv: Drv) -> Drv {
        drv.env("HTTPS_PROXY", self.proxy.url("")).env("SSL_CERT_FILE", &self.authority)
    }
}

/// Runs a command that needs a plain server on loopback, behind a proxy that refuses every request.
#[track_caller]
pub fn keeps_to_no_proxy(drv: impl Fn() -> Drv) {
    for (store, variable, exceptions, is_direct) in [
        ("store-1", "HTTP_PROXY", "other.invalid", false),
        ("store-2", "ALL_PROXY", "", false),
        ("store-3", "HTTP_PROXY", "other.invalid, 127.0.0.1", true),
        ("store-4", "http_proxy", "*", true),
    ] {
        let proxy = Server::start(|_, stream| reply(stream, 403, &[], ""));
        let drv = drv().arg("--store").arg(store).env(variable, proxy.url("")).env("NO_PROXY", exceptions);
        let output = Output::of(drv.spawn());
        let outcome = (output.status.success(), proxy.requests().is_empty());
        assert_eq!(outcome, (is_direct, is_direct), "{variable}, less `{exceptions}`\n{}", output.stderr);
    }
}
