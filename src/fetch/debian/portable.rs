//! Debian's own apt, gpgv and keyring, for a host that has no apt.
//!
//! The packages are pinned in `portable.txt` and unpacked into the store. Their programs run on their own loader and
//! libraries, so they need no root, no namespace and nothing of the host but `/bin/sh`.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use fs_err as fs;

use super::sources::DEBIAN;
use crate::archive;
use crate::derivation::{Action, Download, Pin, PoolFile, Unpack};
use crate::fetch::download_dir::DownloadDir;
use crate::fetch::{Error, Fetcher, Result, program};
use crate::store::Object;
use crate::tree::Dir;
use crate::watch::Watch;

const PACKAGES: &str = include_str!("portable.txt");
/// A time at which the snapshot archive had all of the packages.
const SNAPSHOT: &str = "20261225T134851Z";

/// These paths are relative to apt's working directory, because the loader splits a search path at colons.
const LOADER: &str = "tools/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2";
const LIBRARIES: &str = "tools/lib/x86_64-linux-gnu:tools/usr/lib/x86_64-linux-gnu";

/// apt starts a transport even to print URLs. drv does all downloading, so this one only introduces itself.
const IDLE_METHOD: &str = "#!/bin/sh\nprintf '100 Capabilities\\nVersion: 1.0\\n\\n'\nwhile read -r _; do :; done\n";

pub struct PortableApt {
    /// The programs' working directory.
    pub dir: PathBuf,
}

impl PortableApt {
    /// Sets the programs up in `dir`, which becomes their working directory.
    pub fn install(fetcher: &Fetcher, dir: &Path, watch: &Watch) -> Result<Self> {
        let tools = fetcher.apt_tools(watch).map_err(|error| error.within("apt, which this host lacks".into()))?;
        fs::os::unix::fs::symlink(&tools.path, dir.join("tools"))?;
        fs::create_dir(dir.join("methods"))?;
        fs::write(dir.join("methods/http"), IDLE_METHOD)?;
        fs::set_permissions(dir.join("methods/http"), PermissionsExt::from_mode(0o755))?;
        Ok(Self { dir: dir.into() })
    }

    /// Returns apt's settings for the files that it would otherwise look for on the host. `dir` is the working directory.
    pub fn settings(dir: &str) -> String {
        let settings = [
            ("Dir::Bin::Methods", "methods"),
            ("Dir::dpkg::cputable", "tools/usr/share/dpkg/cputable"),
            ("Dir::dpkg::tupletable", "tools/usr/share/dpkg/tupletable"),
        ];
        settings.map(|(name, path)| format!("{name} \"{dir}/{path}\";\n")).concat()
    }

    pub fn keyring(&self) -> PathBuf {
        self.dir.join("tools/usr/share/keyrings/debian-archive-keyring.gpg")
    }

    pub fn command(&self, name: &str) -> Command {
        let mut command = program::command(self.dir.join(LOADER));
        command.env_clear().env("LC_ALL", "C").current_dir(&self.dir);
        command.args(["--inhibit-cache", "--library-path", LIBRARIES, &format!("tools/usr/bin/{name}")]);
        command
    }
}

impl Fetcher<'_> {
    /// Returns the unpacked packages. They are downloaded once, and kept until `gc` deletes them.
    fn apt_tools(&self, watch: &Watch) -> Result<Object> {
        let dir = DownloadDir::lock(self.store, "apt-tools", PACKAGES, watch)?;
        let note = dir.path().join("object");
        if let Ok(hash) = fs::read_to_string(&note).unwrap_or_default().parse()
            && let Some(object) = self.store.object(&hash)?
        {
            return Ok(object);
        }
        let staging = self.store.staging(watch)?;
        let mut root = Dir::default();
        for line in PACKAGES.lines().filter(|line| !line.starts_with('#')) {
            let action = download_of(line).ok_or_else(|| Error::miss(line, "not a path, a size and a SHA-256"))?;
            watch.say("this host has no apt, so drv is downloading Debian's");
            let package = self.fetch(&action, watch)?.staged;
            root.install(&archive::unpack(package.path(), &Unpack::default(), &staging, watch)?)?;
        }
        let object = self.store.commit(staging.finish(root.into())?, "apt-tools", &[])?;
        fs::write(note, object.hash.to_string())?;
        Ok(object)
    }
}

fn download_of(line: &str) -> Option<Action> {
    let [path, size, sha256] = line.split(' ').collect::<Vec<_>>().try_into().ok()?;
    let download = Download {
        urls: Vec::new(),
        file_name: path.rsplit('/').next()?.into(),
        size: Some(size.parse().ok()?),
        pool: Some(PoolFile { archive: DEBIAN.into(), path: path.into(), snapshot: SNAPSHOT.into() }),
    };
    Some(Action::Fetch { pin: Pin::parse(Some(sha256), None).ok()?, download })
}
