//! What a build is given, and the files and variables that it sees as a result.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;

use super::layout::{Access, Content, Layout};
use super::wire::{Request, Terminal};
use super::{Result, Slots, gpu, scratch};
use crate::derivation::Jobserver;
use crate::tree::EPOCH;

pub const BUILDER_ID: u32 = 1000;
pub const HOST_NAME: &str = "localhost";
pub const BUILD: &str = "/build";
pub const DESTDIR: &str = "/out";
pub const SCRIPT: &str = "/drv/script";
pub const CACHED: &str = "/drv/cached";
pub const COMMAND_SOCKET: &str = "/drv/commands";
pub const JOBSERVER_FIFO: &str = "/drv/jobserver";
/// These numbers are above the single digits that scripts use in redirections.
pub const JOBSERVER_FDS: [RawFd; 2] = [100, 101];

/// Every sandbox has these programs, whether the command cache is on or off.
const TOOLS: [(&str, &[u8]); 4] = [
    (CACHED, include_bytes!(concat!(env!("OUT_DIR"), "/cached"))),
    ("/drv/cached-cmake", include_bytes!("tools/cached-cmake.sh")),
    ("/drv/cached.cmake", include_bytes!("tools/cached.cmake")),
    ("/drv/cached-compilers", include_bytes!("tools/cached-compilers.sh")),
];

const DEVICES: [&str; 6] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];

#[derive(Clone, Default)]
pub struct Spec {
    pub toolchain: PathBuf,
    pub inputs: Vec<Mount>,
    pub prefix: String,
    /// This tree is mounted read-only at the prefix, which is otherwise empty.
    pub deps: Option<PathBuf>,
    /// The sandbox lays out this empty directory. The caller removes it, whatever modes the build left there.
    pub scratch: PathBuf,
    pub script: String,
    /// These are the recipe's variables and parameters.
    pub env: BTreeMap<String, String>,
    pub jobs: usize,
    pub jobserver: Option<(Slots, Jobserver)>,
    /// If this is set, directories list in reverse order.
    pub shuffle: bool,
    /// If this is set, `/sys` is there to be read.
    pub sysfs: bool,
    /// If this is set, the GPU's devices are there.
    pub gpu: bool,
    /// If this is set, `/drv/cached` finds drv at [`COMMAND_SOCKET`]. Otherwise it only runs its command.
    pub has_command_socket: bool,
}

/// A mount shows a file or directory at `/in/KEY`.
#[derive(Clone)]
pub struct Mount {
    pub key: String,
    pub path: PathBuf,
    /// If this is set, the build gets a private copy.
    pub writable: bool,
}

impl Mount {
    pub fn inside(&self) -> String {
        format!("/in/{}", self.key)
    }
}

impl Spec {
    /// Returns the host's path of `$out`.
    pub fn out(&self) -> PathBuf {
        self.in_scratch(&self.out_inside())
    }

    pub(super) fn out_inside(&self) -> String {
        format!("{DESTDIR}{}", self.prefix.trim_end_matches('/'))
    }

    /// Returns the host's path of a writable place, which has the same path below the scratch directory as inside.
    pub(super) fn in_scratch(&self, inside: &str) -> PathBuf {
        self.scratch.join(inside.trim_start_matches('/'))
    }

    /// Returns the host's path of the socket to which `/drv/cached` connects.
    pub fn command_socket(&self) -> PathBuf {
        self.in_scratch(COMMAND_SOCKET)
    }

    pub fn listen_for_commands(&mut self) -> io::Result<UnixListener> {
        let directory = self.in_scratch("/drv");
        scratch::make_directory(&directory)?;
        // A socket's address holds only 107 bytes, and the store's path may be longer.
        let opened = std::fs::File::open(directory)?;
        let name = COMMAND_SOCKET.trim_start_matches("/drv/");
        let listener = UnixListener::bind(format!("/proc/self/fd/{}/{name}", opened.as_raw_fd()))?;
        self.has_command_socket = true;
        Ok(listener)
    }

    /// Returns the directories in which a build can change files. A read-only input may be mounted below one.
    pub fn writable_places(&self) -> Vec<&'static str> {
        let mut places = vec![BUILD, "/tmp", DESTDIR, "/dev/shm"];
        if self.inputs.iter().any(|input| input.writable) {
            places.push("/in");
        }
        places
    }

    /// Returns the place inside where the dependencies are mounted, unless they are laid over the toolchain.
    pub fn prefix_mount_point(&self) -> io::Result<Option<PathBuf>> {
        Ok(Layout::new(&self.toolchain, Access::ReadOnly)?.prefix_mount_point(self.prefix.as_ref()))
    }

    pub(super) fn jobserver_kind(&self) -> Jobserver {
        self.jobserver.as_ref().map_or(Jobserver::None, |(_, kind)| *kind)
    }

    /// Makes the request that runs the script. The scratch directory must have been laid out.
    pub(super) fn request(&self) -> Result<Request> {
        Ok(Request {
            layout: self.layout()?,
            command: ["/bin/sh", "-eu", SCRIPT].map(Into::into).into(),
            env: self.environment(),
            jobserver: self.jobserver_kind(),
            shuffle: self.shuffle,
            terminal: Terminal::Detached,
        })
    }

    fn layout(&self) -> Result<Layout> {
        let mut layout = Layout::new(&self.toolchain, Access::ReadOnly)?;
        let scratch = |inside: &str| Content::bind(self.in_scratch(inside), Access::Scratch);
        for path in [BUILD, "/tmp", DESTDIR] {
            layout.graft(path, scratch(path)?);
        }
        for path in ["/in", "/dev", "/drv"] {
            layout.graft(path, Content::Empty);
        }
        // The copies are not mounted one by one, because `sed -i` cannot rename a file onto a mount point.
        if self.inputs.iter().any(|input| input.writable) {
            layout.graft("/in", scratch("/in")?);
        }
        for input in self.inputs.iter().filter(|input| !input.writable) {
            layout.graft(input.inside(), Content::bind(&input.path, Access::ReadOnly)?);
        }
        // A read-only mount lets a device be written to, and keeps root from changing the host's node.
        for device in DEVICES {
            layout.graft(device, Content::bind(device, Access::ReadOnly)?);
        }
        for (link, target) in DEVICE_LINKS {
            layout.graft(link, Content::Symlink(target.into()));
        }
        layout.graft("/dev/shm", Content::SharedMemory);
        layout.graft("/dev/pts", Content::Terminals);
        layout.graft("/proc", Content::Proc);
        if self.sysfs {
            layout.graft("/sys", Content::Sysfs);
        }
        if self.gpu {
            for device in [gpu::COMPUTE_DEVICE, gpu::RENDER_DEVICES] {
                layout.graft(device, Content::bind(device, Access::ReadOnly)?);
            }
        }
        layout.graft(SCRIPT, Content::File(self.script.clone()));
        for (path, bytes) in TOOLS {
            layout.graft(path, Content::Program(bytes.into()));
        }
        if self.has_command_socket {
            layout.graft(COMMAND_SOCKET, scratch(COMMAND_SOCKET)?);
        }
        if self.jobserver_kind() != Jobserver::None {
            layout.graft(JOBSERVER_FIFO, scratch(JOBSERVER_FIFO)?);
        }
        layout.graft_prefix(self.prefix.as_ref(), self.deps.as_deref())?;
        for (path, text) in fixed_files() {
            layout.graft(path, Content::File(text));
        }
        Ok(layout)
    }

    fn environment(&self) -> BTreeMap<String, String> {
        let defaults = [
            ("PATH", search_path(&self.prefix)),
            ("HOME", "/tmp".into()),
            ("TMPDIR", "/tmp".into()),
            ("USER", "builder".into()),
            ("LOGNAME", "builder".into()),
            ("SHELL", "/bin/sh".into()),
            ("TZ", "UTC".into()),
            ("SOURCE_DATE_EPOCH", EPOCH.to_string()),
        ];
        let facts = [
            ("out", self.out_inside()),
            ("prefix", self.prefix.clone()),
            ("destdir", DESTDIR.into()),
            ("jobs", self.jobs.to_string()),
        ];
        let mut env = BTreeMap::from(defaults.map(|(name, value)| (name.to_owned(), value)));
        env.extend(self.env.clone());
        env.extend(self.inputs.iter().map(|input| (input.key.clone(), input.inside())));
        env.extend(facts.map(|(name, value)| (name.to_owned(), value)));
        let address = match self.jobserver_kind() {
            Jobserver::None => return env,
            Jobserver::Fds => format!("{},{}", JOBSERVER_FDS[0], JOBSERVER_FDS[1]),
            Jobserver::Fifo => format!("fifo:{JOBSERVER_FIFO}"),
        };
        *env.entry("MAKEFLAGS".into()).or_default() += &format!(" -j{} --jobserver-auth={address}", self.jobs);
        env
    }
}

fn search_path(prefix: &str) -> String {
    format!("{}/bin:/usr/bin:/bin:/usr/sbin:/sbin", prefix.trim_end_matches('/'))
}

fn fixed_files() -> [(&'static str, String); 3] {
    let id = BUILDER_ID;
    let users =
        format!("root:x:0:0::/:/bin/sh\nbuilder:x:{id}:{id}::/tmp:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n");
    [
        ("/etc/passwd", users),
        ("/etc/group", format!("root:x:0:\nbuilder:x:{id}:\nnogroup:x:65534:\n")),
        ("/etc/hosts", format!("127.0.0.1 {HOST_NAME}\n::1 {HOST_NAME}\n")),
    ]
}
