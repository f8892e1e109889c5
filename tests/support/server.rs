//! Servers on loopback: a hand-made one for faults, and real ones as child processes.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::thread;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use parking_lot::Mutex;

use super::{Space, wait_until};

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub path: String,
    /// By lower-case name.
    pub headers: HashMap<String, String>,
    pub body: Vec<u8>,
}

impl Request {
    fn read(stream: &TcpStream) -> Option<Self> {
        let mut reader = BufReader::new(stream);
        let mut lines = (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let first = lines.next()?;
        let mut words = first.split(' ').map(String::from);
        let field = |line: String| line.split_once(':').map(|(name, value)| (name.to_lowercase(), value.trim().into()));
        let headers: HashMap<String, String> = lines.filter_map(field).collect();
        let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
        reader.read_exact(&mut body).ok()?;
        Some(Self { method: words.next()?, path: words.next()?, headers, body })
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }
}

/// A whole reply. The client may have gone, which is no fault of the server's.
pub fn reply(stream: &mut TcpStream, status: u16, headers: &[(&str, &str)], body: impl AsRef<[u8]>) {
    let headers: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let length = body.as_ref().len();
    let head = format!("HTTP/1.1 {status} X\r\nContent-Length: {length}\r\nConnection: close\r\n{headers}\r\n");
    _ = stream.write_all(&[head.as_bytes(), body.as_ref()].concat());
}

/// Takes one request a connection, and remembers each.
pub struct Server {
    pub port: u16,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    pub fn start(answer: impl Fn(&Request, &mut TcpStream) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { port: listener.local_addr().unwrap().port(), requests: Arc::default() };
        let (answer, requests) = (Arc::new(answer), server.requests.clone());
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let (answer, requests) = (answer.clone(), requests.clone());
                thread::spawn(move || {
                    if let Some(request) = Request::read(&stream) {
                        requests.lock().push(request.clone());
                        answer(&request, &mut stream);
                    }
                });
            }
        });
        server
    }

    /// Serves whole files, whatever range is asked for.
    pub fn files(dir: impl Into<PathBuf>) -> Self {
        let dir = dir.into();
        Self::start(move |request, stream| {
            let path = percent_encoding::percent_decode_str(&request.path[1..]).decode_utf8_lossy();
            match std::fs::read(dir.join(&*path)) {
                Ok(bytes) => reply(stream, 200, &[], bytes),
                Err(_) => reply(stream, 404, &[], ""),
            }
        })
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}/{path}", self.port)
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().clone()
    }
}

/// A port that stays free until its test listens on it: below those that the kernel hands out, and given to no other test.
pub fn free_port() -> u16 {
    static CLAIMS: Mutex<Vec<UnixListener>> = Mutex::new(Vec::new());
    let mut ports = (20_000..32_768).filter_map(|port| {
        // The name tells other processes of tests too.
        let name = SocketAddr::from_abstract_name(format!("drv-test-port-{port}")).unwrap();
        CLAIMS.lock().push(UnixListener::bind_addr(&name).ok()?);
        Some(port)
    });
    // The last run's connections may still hold it, for a server that does not ask to reuse addresses.
    let sockets = std::fs::read_to_string("/proc/net/tcp").unwrap()
        + &std::fs::read_to_string("/proc/net/tcp6").unwrap_or_default();
    ports.find(|port| !sockets.contains(&format!(":{port:04X} "))).unwrap()
}

/// A real server, which ends with all its children when this is dropped.
pub struct Daemon(pub Child);

impl Daemon {
    /// Returns once it listens on `port`.
    #[track_caller]
    pub fn start(mut command: Command, port: u16) -> Self {
        let child = command.stdin(Stdio::null()).process_group(0).spawn();
        let mut daemon = Self(child.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}")));
        wait_until(|| {
            assert!(daemon.0.try_wait().unwrap().is_none(), "{command:?} ended before it listened");
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        daemon
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        _ = killpg(Pid::from_raw(self.0.id() as i32), Signal::SIGKILL);
        _ = self.0.wait();
    }
}

/// Starts Docker's own registry, and returns it with its port.
pub fn docker_registry(s: &Space) -> (Daemon, u16) {
    let port = free_port();
    let storage = serde_json::json!({ "filesystem": { "rootdirectory": s.path("registry") } });
    let config =
        serde_json::json!({ "version": "0.1", "storage": storage, "http": { "addr": format!("127.0.0.1:{port}") } });
    let mut registry = Command::new("docker-registry");
    registry.arg("serve").arg(s.write("registry.yml", config.to_string())).stdout(Stdio::null()).stderr(Stdio::null());
    (Daemon::start(registry, port), port)
}
