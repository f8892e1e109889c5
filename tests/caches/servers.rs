//! The servers that caches are tested through.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;

use super::*;

pub const TOKEN: &str = "open-sesame";

/// A `drv serve` process for a space's `cache`.
pub struct Serve {
    pub daemon: Daemon,
    pub url: String,
    pub port: u16,
}

impl Serve {
    pub fn start(space: &Space, arguments: &str) -> Self {
        let mut command = space.drv(format!("serve cache --listen 127.0.0.1:0 {arguments}")).command();
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        let mut daemon = Daemon(command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
        let url = BufReader::new(daemon.0.stdout.take().unwrap()).lines().next().expect("a URL").unwrap();
        Self { daemon, port: url.rsplit(':').next().unwrap().parse().unwrap(), url }
    }

    pub fn writable(space: &Space, arguments: &str) -> Self {
        space.write("token", format!("\u{feff}{TOKEN}\r\n"));
        Self::start(space, &format!("--write-token-file token {arguments}"))
    }

    pub fn connect(&self) -> TcpStream {
        TcpStream::connect(("127.0.0.1", self.port)).unwrap()
    }

    /// Sends a request exactly as it is written, and returns the reply's head and body.
    fn exchange(&self, line: &str, headers: &str, body: &str) -> (String, Vec<u8>) {
        let length = if body.is_empty() { String::new() } else { format!("Content-Length: {}\r\n", body.len()) };
        let request = format!("{line} HTTP/1.1\r\nHost: x\r\nConnection: close\r\n{length}{headers}\r\n{body}");
        let mut stream = self.connect();
        let mut reply = Vec::new();
        stream.write_all(request.as_bytes()).unwrap();
        stream.read_to_end(&mut reply).unwrap();
        let body = reply.split_off(memchr::memmem::find(&reply, b"\r\n\r\n").unwrap() + 4);
        (String::from_utf8(reply).unwrap(), body)
    }

    /// Returns the status and the body of the reply.
    pub fn ask(&self, line: &str, headers: &str, body: &str) -> (u16, Vec<u8>) {
        let (head, body) = self.exchange(line, headers, body);
        (head[9..12].parse().unwrap(), body)
    }

    /// Returns one header of the reply, by its lower-case name.
    #[track_caller]
    pub fn header(&self, line: &str, headers: &str, name: &str) -> String {
        let head = self.exchange(line, headers, "").0;
        head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).expect(&head).into()
    }
}

/// Answers from a directory as a plain web server would. Hand-made servers add their faults to this.
pub fn answer(dir: &Path, request: &Request, stream: &mut TcpStream) {
    let path = dir.join(&request.path[1..]);
    match (request.method.as_str(), fs::read(&path)) {
        ("PUT", _) => {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, &request.body).unwrap();
            reply(stream, 201, &[], "");
        }
        (_, Err(_)) => reply(stream, 404, &[], ""),
        ("DELETE", _) => reply(stream, fs::remove_file(path).map_or(404, |()| 204), &[], ""),
        (_, Ok(bytes)) => match range(request) {
            Some((first, last)) => {
                let range = format!("bytes {first}-{last}/{}", bytes.len());
                reply(stream, 206, &[("Content-Range", &range)], &bytes[first..=last]);
            }
            None => reply(stream, 200, &[], bytes),
        },
    }
}

pub fn range(request: &Request) -> Option<(usize, usize)> {
    let (first, last) = request.header("range")?.strip_prefix("bytes=")?.split_once('-')?;
    Some((first.parse().unwrap(), last.parse().unwrap()))
}

/// A proxy in front of a real server, which counts requests and bytes.
pub struct Meter {
    pub url: String,
    requests: Arc<AtomicU64>,
    downloaded: Arc<AtomicU64>,
}

impl Meter {
    pub fn before(port: u16) -> Self {
        fn relay(mut from: TcpStream, mut to: TcpStream, total: Arc<AtomicU64>, count: fn(&[u8]) -> usize) {
            to.set_nodelay(true).unwrap();
            thread::spawn(move || {
                let mut buffer = vec![0; 1 << 18];
                while let Ok(size @ 1..) = from.read(&mut buffer) {
                    total.fetch_add(count(&buffer[..size]) as u64, Relaxed);
                    _ = to.write_all(&buffer[..size]);
                }
                _ = to.shutdown(Shutdown::Write);
            });
        }
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let meter = Self { url, requests: Arc::default(), downloaded: Arc::default() };
        let requests = meter.requests.clone();
        let downloaded = meter.downloaded.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let server = TcpStream::connect(("127.0.0.1", port)).unwrap();
                let is_request =
                    |bytes: &[u8]| [&b"GET /"[..], b"PUT /", b"HEAD /"].iter().any(|it| bytes.starts_with(it)).into();
                relay(client.try_clone().unwrap(), server.try_clone().unwrap(), requests.clone(), is_request);
                relay(server, client, downloaded.clone(), <[u8]>::len);
            }
        });
        meter
    }

    /// Returns the number of requests, and the bytes of the replies, since the last call.
    pub fn take(&self) -> (u64, u64) {
        (self.requests.swap(0, Relaxed), self.downloaded.swap(0, Relaxed))
    }
}

/// Starts nginx with nothing but a `root`.
pub fn nginx(space: &Space) -> (Daemon, String) {
    let port = free_port();
    let dir = space.dir().display();
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|it| format!("{it}_temp_path {dir}/t;"));
    let server = format!("server {{ listen 127.0.0.1:{port}; root {dir}; }}");
    let http = format!("http {{ access_log off; {} {server} }}", temporary.concat());
    let config =
        space.write("nginx.conf", format!("daemon off; master_process off; pid {dir}/pid; events {{}} {http}"));
    let mut command = Command::new("nginx");
    command.args(["-e", "/dev/null", "-c"]).arg(config);
    (Daemon::start(command, port), format!("http://127.0.0.1:{port}/cache"))
}

/// SeaweedFS with a bucket `team`. The user `ci` may do anything, and `guest` may only read files.
pub struct S3 {
    pub port: u16,
    _daemon: Daemon,
    _space: Space,
}

impl S3 {
    pub fn start() -> Self {
        let space = Space::new();
        let user = |name: &str, actions: &[&str]| {
            let credentials = [serde_json::json!({ "accessKey": name, "secretKey": format!("{name}/secret+") })];
            serde_json::json!({ "name": name, "credentials": credentials, "actions": actions })
        };
        let users = [user("ci", &["Admin", "Read", "Write", "List"]), user("guest", &["Read"])];
        space.write("s3.json", serde_json::json!({ "identities": users }).to_string());
        let port = free_port();
        let mut command = Command::new("weed");
        command.current_dir(space.dir()).env("HOME", space.dir()).stdout(Stdio::null()).stderr(Stdio::null());
        command.args(["server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]);
        command.args([
            "-master.volumeSizeLimitMB=2048",
            "-volume.max=64",
            "-volume.minFreeSpace=0",
            "-master.peers=none",
        ]);
        command.args(["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-s3.domainName=localhost"]);
        command.arg(format!("-s3.port={port}"));
        let others =
            ["master.port", "volume.port", "filer.port"].into_iter().flat_map(|it| [it.into(), format!("{it}.grpc")]);
        command.args(others.chain(["s3.port.grpc".into()]).map(|flag: String| format!("-{flag}={}", free_port())));
        let daemon = Daemon::start(command, port);

        let endpoint = format!("http://127.0.0.1:{port}").parse().unwrap();
        let bucket = rusty_s3::Bucket::new(endpoint, rusty_s3::UrlStyle::Path, "team", "us-east-1").unwrap();
        let credentials = rusty_s3::Credentials::new("ci", "ci/secret+");
        let url = rusty_s3::S3Action::sign(&bucket.create_bucket(&credentials), std::time::Duration::from_secs(600));
        wait_until(|| {
            let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
            let mut status = [0; 12];
            let target = &url[url::Position::BeforePath..];
            write!(stream, "PUT {target} HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nContent-Length: 0\r\n\r\n").unwrap();
            stream.read_exact(&mut status).is_ok() && status.ends_with(b"200")
        });
        Self { port, _daemon: daemon, _space: space }
    }

    pub fn url(&self, prefix: &str) -> String {
        format!("s3://team/{prefix}?endpoint=http://127.0.0.1:{}", self.port)
    }

    /// Gives a space a user's credentials, in AWS's file.
    pub fn log_in(space: &Space, user: &str) {
        let keys = format!("[default]\naws_access_key_id = {user}\naws_secret_access_key = {user}/secret+\n");
        space.write("home/.aws/credentials", keys);
    }
}
