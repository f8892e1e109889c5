//! One run of drv, under a cleared environment.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use super::Space;

/// What reaching this machine's package mirror may take.
const INHERITED: [&str; 3] = ["PATH", "SSL_CERT_FILE", "SSL_CERT_DIR"];

#[must_use]
pub struct Drv(Command);

impl Drv {
    pub fn binary() -> PathBuf {
        std::env::var_os("DRV_TEST_BINARY").map_or(env!("CARGO_BIN_EXE_drv").into(), Into::into)
    }

    pub(super) fn new(space: &Space, arguments: Vec<String>) -> Self {
        let mut command = Command::new(space.user.map_or_else(Self::binary, |_| space.path("home/drv")));
        command.args(arguments).current_dir(space.dir()).stdin(Stdio::null()).env_clear();
        command.envs(INHERITED.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        command.env("HOME", space.path("home")).env("DRV_STORE", space.store()).env("DRV_SNAPSHOTS", "off");
        command.env("DRV_RETRY_TIMEOUT", "1s");
        if let Some(user) = space.user {
            command.uid(user).gid(user);
        }
        Self(command)
    }

    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.0.arg(argument);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.0.env(name, value);
        self
    }

    /// Runs drv in `dir`, which is not the space's own directory.
    pub fn within(mut self, dir: impl AsRef<std::path::Path>) -> Self {
        self.0.current_dir(dir);
        self
    }

    pub fn command(self) -> Command {
        self.0
    }

    /// Its output is piped, for [`Output::of`].
    pub fn spawn(mut self) -> Child {
        self.0.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    #[track_caller]
    pub fn ok(self) -> Output {
        self.exits(0)
    }

    #[track_caller]
    pub fn fails(self) -> Output {
        self.exits(1)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Output {
        let arguments = format!("{:?}", self.0.get_args().collect::<Vec<_>>());
        let output = Output::of(self.spawn());
        assert_eq!(output.status.code(), Some(code), "drv {arguments}\n{}{}", output.stdout, output.stderr);
        output
    }
}

#[derive(Debug)]
pub struct Output {
    pub status: std::process::ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn of(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Self { status: output.status, stdout, stderr }
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in:\n{}", self.stdout))
    }

    /// The first store path, with or without `--json`.
    #[track_caller]
    pub fn path(&self) -> PathBuf {
        if !self.stdout.starts_with('{') {
            return self.stdout.lines().next().unwrap().into();
        }
        self.json()["paths"].as_object().unwrap().values().next().unwrap().as_str().unwrap().into()
    }

    /// One of the lists of `realise --json`, sorted.
    #[track_caller]
    pub fn names(&self, key: &str) -> Vec<String> {
        let mut names: Vec<String> = serde_json::from_value(self.json()[key].take()).unwrap();
        names.sort();
        names
    }

    #[track_caller]
    pub fn built(&self) -> Vec<String> {
        self.names("built")
    }

    /// Asserts that standard error holds `text`.
    #[track_caller]
    pub fn says(&self, text: impl AsRef<str>) -> &Self {
        assert!(self.stderr.contains(text.as_ref()), "`{}` is not in:\n{}", text.as_ref(), self.stderr);
        self
    }
}
