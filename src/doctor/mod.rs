//! Checks of whether this machine can build and run ROCm, each with its remedy.

mod gpu;

use std::io::ErrorKind;
use std::path::Path;
use std::process::Command;

use serde::Serialize;

use crate::limit::show_size;
use crate::sandbox;
use crate::store::{Result, Scratch, Store};
use crate::text::counted;

/// The built-in toolchains have this version of glibc.
const GLIBC: (u32, u32) = (2, 36);
/// `drv realise rocm` takes this much disk, with its downloads and scratch.
const ROOM: u64 = 4 << 30;

#[derive(Serialize)]
pub struct Finding {
    pub verdict: &'static str,
    pub detail: String,
    pub remedy: Option<String>,
}

impl Finding {
    const FAILED: &str = "failed";

    pub fn is_failure(&self) -> bool {
        self.verdict == Self::FAILED
    }

    fn fine(detail: impl ToString) -> Self {
        Self { verdict: "ok", detail: detail.to_string(), remedy: None }
    }

    /// Notes the lack of something that only some uses need.
    fn lacking(detail: impl ToString, remedy: impl ToString) -> Self {
        Self { verdict: "note", detail: detail.to_string(), remedy: Some(remedy.to_string()) }
    }

    fn failed(error: impl ToString, remedy: Option<String>) -> Self {
        Self { verdict: Self::FAILED, detail: error.to_string(), remedy }
    }
}

#[derive(Serialize)]
pub struct Check {
    pub name: &'static str,
    #[serde(flatten)]
    pub finding: Finding,
}

/// Examines this machine, with the store at `store` and a budget of `jobs` and `memory`.
pub fn examine(store: &Path, jobs: usize, memory: u64) -> Result<Vec<Check>> {
    let mut findings = match Store::open(store).and_then(|store| Ok((store.scratch()?, store))) {
        Ok((scratch, store)) => {
            let budget = Finding::fine(format!("{} and {} of memory", counted(jobs, "job"), show_size(memory)));
            vec![("store", room(&store)?), ("sandbox", probe(&scratch)), ("budget", budget)]
        }
        Err(error) => {
            let remedy = error.hint().unwrap_or("choose a directory that you can write to with `--store`".into());
            vec![("store", Finding::failed(error, Some(remedy)))]
        }
    };
    findings.extend([
        ("git", program("git", "install it to fetch `git` sources")),
        ("apt", program("apt-get", "drv downloads Debian's own apt when it has to resolve a lock")),
        ("libc", c_library()),
    ]);
    findings.extend(gpu::examine());
    Ok(findings.into_iter().map(|(name, finding)| Check { name, finding }).collect())
}

fn room(store: &Store) -> Result<Finding> {
    let free = store.free_space()?;
    let detail = format!("`{}`, with {} free", store.dir().display(), show_size(free));
    let remedy = format!("building `rocm` takes {}; run `drv gc`, or choose another `--store`", show_size(ROOM));
    Ok(if free < ROOM { Finding::lacking(detail, remedy) } else { Finding::fine(detail) })
}

fn probe(scratch: &Scratch) -> Finding {
    match sandbox::probe(scratch.path()) {
        Ok(()) => Finding::fine("namespaces, mounts and the seccomp filter work"),
        Err(error) => Finding::failed(&error, error.hint()),
    }
}

fn program(name: &str, remedy: &str) -> Finding {
    match Command::new(name).arg("--version").output() {
        Ok(output) if output.status.success() => {
            Finding::fine(String::from_utf8_lossy(&output.stdout).lines().next().unwrap_or(name))
        }
        Err(error) if error.kind() == ErrorKind::NotFound => {
            Finding::lacking(format!("`{name}` is not on `PATH`"), remedy)
        }
        _ => Finding::lacking(format!("`{name} --version` fails"), remedy),
    }
}

fn c_library() -> Finding {
    let output = Command::new("getconf").arg("GNU_LIBC_VERSION").output().map(|output| output.stdout);
    let output = String::from_utf8_lossy(&output.unwrap_or_default()).trim().to_owned();
    let version = output.strip_prefix("glibc ").and_then(|version| {
        let mut numbers = version.split('.').map(|number| number.parse().ok());
        numbers.next()?.zip(numbers.next()?)
    });
    let (major, minor) = GLIBC;
    let remedy = format!("what the built-in recipes make needs glibc {major}.{minor}; use `drv run --toolchain`");
    match version {
        Some(version) if version >= GLIBC => Finding::fine(output),
        Some(_) => Finding::lacking(output, remedy),
        None => Finding::lacking("`getconf` reports no glibc", remedy),
    }
}
