//! Slurm's controller, reached through its commands, such as `sbatch` and `squeue`, with as few calls as possible.

use std::collections::{HashMap, HashSet};
use std::env;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{ErrorKind, Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use bstr::ByteSlice;
use bytesize::MIB;
use parking_lot::Mutex;

use super::request::Node;
use crate::executor::{Error, Result};
use crate::limit;
use crate::watch::{TICK, Watch};

/// Jobs keep running while the controller restarts, so drv waits this long for it.
const MAX_OUTAGE: Duration = Duration::from_mins(30);

/// `sbatch` prints one of these when it cannot tell whether the job was accepted, or would accept it later.
const UNANSWERED: [&str; 3] = ["timed out", "Unable to contact", "temporarily"];

#[derive(Clone, Debug, PartialEq)]
pub struct Status {
    pub id: String,
    pub state: String,
    pub node: String,
    pub reason: String,
}

/// A listing holds the user's jobs, by the tokens that end their names.
struct Listing {
    jobs: HashMap<String, Status>,
    /// The last successful `squeue` started at this time.
    taken: Instant,
    /// The last `squeue` ended at this time, whether or not it succeeded.
    asked: Instant,
    is_failing: bool,
}

/// What `squeue` says about a job.
pub enum Sighting {
    /// No listing has been taken since the job was submitted.
    NotYetKnown,
    Absent,
    Listed(Status),
}

pub struct Controller {
    poll: Duration,
    listing: Mutex<Listing>,
    /// This run waits for the jobs with these ids, and cancels them if it is interrupted.
    tracked: Mutex<HashSet<String>>,
}

impl Controller {
    pub fn new(poll: Duration) -> Self {
        let now = Instant::now();
        let listing = Listing { jobs: HashMap::new(), taken: now, asked: now, is_failing: false };
        Self { poll, listing: listing.into(), tracked: Mutex::default() }
    }

    /// Returns the job's id. Without an id, only the next listing shows whether the job exists.
    pub fn submit(&self, options: &[String], script: &str, watch: &Watch) -> Result<Option<String>> {
        match run("sbatch", options, script, watch) {
            Ok(answer) => Ok(parse_id(&answer).inspect(|id| self.track(id))),
            Err(cause @ Error::Refused { .. }) if UNANSWERED.iter().any(|it| cause.to_string().contains(it)) => {
                watch.warn(format!("{cause}; drv looks whether the job arrived"));
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// Looks a job up in a listing that was taken after `since`. The first caller to find it stale refreshes it for all.
    pub fn status(&self, token: &str, since: Instant, watch: &Watch) -> Result<Sighting> {
        let mut listing = self.listing.lock();
        if listing.asked.elapsed() >= self.poll {
            // `--jobs` would fail for an id that the controller has forgotten, so all the user's jobs are listed.
            let user = format!("--user={}", nix::unistd::getuid());
            let options = [&*user, "--all", "--states=all", "--noheader", "--format=%i|%T|%N|%r|%j"];
            let taken = Instant::now();
            let answer = run("squeue", &options, "", watch);
            watch.check()?;
            listing.asked = Instant::now();
            match answer {
                Ok(text) => {
                    *listing = Listing { jobs: parse_jobs(&text), taken, asked: listing.asked, is_failing: false }
                }
                Err(cause) if !listing.is_failing => {
                    watch.warn(format!("{cause}; drv goes on waiting for its jobs"));
                    listing.is_failing = true;
                }
                Err(cause) if listing.taken.max(since).elapsed() > MAX_OUTAGE => {
                    return Err(Error::Silent(cause.to_string()));
                }
                Err(_) => {}
            }
        }
        Ok(match listing.jobs.get(token) {
            _ if listing.taken <= since => Sighting::NotYetKnown,
            Some(status) => Sighting::Listed(status.clone()),
            None => Sighting::Absent,
        })
    }

    pub fn track(&self, id: &str) {
        self.tracked.lock().insert(id.into());
    }

    pub fn untrack(&self, id: &str) {
        self.tracked.lock().remove(id);
    }

    /// Cancels every job of this run, in one call.
    pub fn cancel_all(&self, watch: &Watch) {
        let ids: Vec<_> = self.tracked.lock().drain().collect();
        if !ids.is_empty() {
            cancel(&ids, watch);
        }
    }
}

/// Cancels a job whose id is not known.
pub fn cancel_named(name: &str, watch: &Watch) {
    cancel(&[format!("--name={name}"), format!("--user={}", nix::unistd::getuid())], watch);
}

fn cancel(which: &[String], watch: &Watch) {
    // The run has been interrupted by now, so `scancel` needs a watch of its own.
    if let Err(cause) = run("scancel", &[&["--quiet".into()], which].concat(), "", &Watch::default()) {
        watch.warn(format!("{cause}; `scancel {}` ends what may still be running", which.join(" ")));
    }
}

/// Returns the `sbatch` file pattern for exactly this path. A backslash anywhere in a pattern turns `%` into plain text.
pub fn file_pattern(path: &Path) -> String {
    let path = path.to_string_lossy();
    if path.contains('\\') { path.replace('\\', r"\\") } else { path.replace('%', "%%") }
}

/// Returns the largest node of the named partitions, or of the default partition.
pub fn largest_node(partitions: Option<&str>, watch: &Watch) -> Result<Node> {
    let partitions = partitions.map(String::from).or_else(|| env::var("SBATCH_PARTITION").ok());
    let options = ["--all", "--Node", "--noheader", "--noconvert", "--format=%c|%m|%P|%N"];
    let nodes = run("sinfo", &options, "", watch)?;
    // `sinfo` has no field for the memory and cores that a node reserves for its own system.
    let details = match run("scontrol", &["--all", "--oneliner", "show", "nodes"], "", watch) {
        Ok(details) => details,
        Err(cause) => {
            watch.check()?;
            watch.warn(format!("{cause}; drv assumes that jobs may use all of a node's memory and cores"));
            String::new()
        }
    };
    parse_nodes(&nodes, &details, partitions.as_deref()).ok_or(Error::NoPartition(partitions))
}

/// Finds `KEY=VALUE` in a line from `scontrol`. Free text, such as a node's comment, comes after the fields used here.
fn field<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    line.split_whitespace().find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
}

/// `nodes` comes from `sinfo`, and `details` from `scontrol`.
fn parse_nodes(nodes: &str, details: &str, wanted: Option<&str>) -> Option<Node> {
    let details: HashMap<_, _> = details.lines().filter_map(|line| Some((field(line, "NodeName")?, line))).collect();
    let nodes = nodes.lines().filter_map(|line| {
        let [cores, megabytes, partition, name] = line.trim().split('|').collect::<Vec<_>>()[..] else { return None };
        let is_wanted = match wanted {
            Some(names) => names.split(',').any(|name| name.trim() == partition.trim_end_matches('*')),
            None => partition.ends_with('*'),
        };
        let detail = |key| field(details.get(name)?, key);
        let cores = detail("CPUEfctv").unwrap_or(cores).parse().ok()?;
        let total: u64 = megabytes.parse().ok()?;
        let reserved = detail("MemSpecLimit").and_then(|value| value.parse().ok()).unwrap_or(0);
        // A cluster that does not count memory reports 1.
        let memory = (total > 1).then(|| total.saturating_sub(reserved).saturating_mul(MIB));
        Some(Node { cores, memory }).filter(|node| is_wanted && node.cores > 0)
    });
    nodes.max_by_key(|node| (node.memory, node.cores))
}

/// The answer ends in `ID` or `ID;CLUSTER`, after whatever a site's wrapper has printed.
fn parse_id(answer: &str) -> Option<String> {
    Some(answer.trim_end().lines().last()?.split(';').next()?.trim().parse::<u32>().ok()?.to_string())
}

fn parse_jobs(text: &str) -> HashMap<String, Status> {
    let job = |line: &str| {
        let [id, state, node, reason, name] = line.trim().splitn(5, '|').collect::<Vec<_>>()[..] else { return None };
        let status = Status { id: id.into(), state: state.into(), node: node.into(), reason: reason.into() };
        Some((name.rsplit_once('.')?.1.into(), status))
    };
    text.lines().filter_map(job).collect()
}

/// Returns whether a variable must be kept from Slurm's commands. A job inherits the rest, with the cache's credentials.
fn is_withheld(name: &str) -> bool {
    let is_filter = ["SQUEUE_", "SCANCEL_", "SCONTROL_", "SINFO_"].iter().any(|prefix| name.starts_with(prefix));
    is_filter || ["DRV_SECRET_KEY", "SBATCH_WAIT", "SBATCH_ARRAY_INX", "SBATCH_ERROR"].contains(&name)
}

/// Returns what a command prints. Its streams are files, since a full pipe would block it while drv polls for Ctrl-C.
fn run(program: &'static str, arguments: &[impl AsRef<OsStr>], input: &str, watch: &Watch) -> Result<String> {
    watch.check()?;
    let mut stdin = tempfile::tempfile()?;
    let stdout = tempfile::tempfile()?;
    let stderr = tempfile::tempfile()?;
    stdin.write_all(input.as_bytes())?;
    stdin.rewind()?;
    let mut command = Command::new(program);
    // The command gets its own process group, so Ctrl-C reaches only drv, which then cancels the jobs.
    command.args(arguments).stdin(stdin).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?).process_group(0);
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_withheld)) {
        command.env_remove(name);
    }
    let mut child = match command.spawn() {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Err(Error::NoProgram(program)),
        child => child?,
    };
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        if let Err(stop) = watch.sleep(TICK) {
            _ = child.kill().and_then(|()| child.wait());
            return Err(stop.into());
        }
    };
    if status.success() {
        return printed(stdout);
    }
    let said = printed(stderr)?.trim().replace(&format!("{program}: error: "), "").replace('\n', "\n  ");
    Err(Error::Refused { program, said: if said.is_empty() { status.to_string() } else { said } })
}

fn printed(mut file: File) -> Result<String> {
    file.rewind()?;
    Ok(limit::REPLY_SIZE.read(file)?.to_str_lossy().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn answers_are_read_past_banners_and_other_jobs() {
        assert_eq!(parse_id("Welcome\n42;north\n").as_deref(), Some("42"));
        assert_eq!(parse_id("Welcome\n"), None);
        let jobs =
            parse_jobs("CLUSTER: north\n7|PENDING||ReqNodeNotAvail, Reserved|a.b.drv-x\n8_[1-3]|RUNNING|n1|None|a|b\n");
        let reason = "ReqNodeNotAvail, Reserved".into();
        let status = Status { id: "7".into(), state: "PENDING".into(), node: String::new(), reason };
        assert_eq!(jobs, HashMap::from([("drv-x".into(), status)]));
    }

    #[test]
    fn the_largest_node_is_of_the_partitions_that_jobs_go_to() {
        let nodes = "8|1000|main*|a\n16|2000|main*|b\n64|9000|big|c\n4|1|old|d\n0|0|empty|e\n";
        let node = |wanted| parse_nodes(nodes, "", wanted);
        assert_eq!(node(None), Some(Node { cores: 16, memory: Some(2000 * MIB) }));
        assert_eq!(node(Some("main,big")), Some(Node { cores: 64, memory: Some(9000 * MIB) }));
        assert_eq!(node(Some("old")), Some(Node { cores: 4, memory: None }));
        assert_eq!((node(Some("empty")), node(Some("mian"))), (None, None));
    }
}
