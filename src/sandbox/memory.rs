//! How much memory there is, how much a build uses, and whether the kernel has killed for lack of it.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use nix::sys::resource::{UsageWho, getrusage};

const PAGE: u64 = 4096;
const KIB: u64 = 1024;

static CGROUP: LazyLock<Option<Cgroup>> =
    LazyLock::new(|| Cgroup::find(&read("/proc/self/cgroup"), &read("/proc/self/mountinfo")));

/// Returns the machine's memory, or the cgroup's limit if that is less.
pub fn memory_available() -> u64 {
    let machine = field(&read("/proc/meminfo"), "MemTotal:").map(|kib| kib * KIB);
    machine.into_iter().chain(CGROUP.as_ref().and_then(Cgroup::limit)).min().unwrap_or(u64::MAX)
}

/// Counts the out-of-memory kills in drv's cgroup, or on the whole machine if no cgroup counts them.
pub fn oom_kills() -> u64 {
    CGROUP.as_ref().and_then(Cgroup::kills).or_else(|| field(&read("/proc/vmstat"), "oom_kill")).unwrap_or(0)
}

/// Sums the memory of the processes in `/proc`, less mapped files, which the kernel can drop. Init calls this.
pub fn of_all_processes() -> u64 {
    let private_pages = |process: fs::DirEntry| {
        process.file_name().to_str()?.parse::<u32>().ok()?;
        let statm = read(process.path().join("statm"));
        let mut pages = statm.split(' ').skip(1).map(|count| count.parse::<u64>().ok());
        let resident = pages.next()??;
        let shared = pages.next()??;
        resident.checked_sub(shared)
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(private_pages).sum::<u64>() * PAGE
}

/// Returns the exact peak of init's largest descendant. It covers a process that started and ended between two samples.
pub fn largest_child() -> nix::Result<u64> {
    Ok(getrusage(UsageWho::RUSAGE_CHILDREN)?.max_rss().cast_unsigned() * KIB)
}

/// This is the control group that accounts for this process's memory.
#[derive(Debug, PartialEq)]
struct Cgroup {
    mount: PathBuf,
    directory: PathBuf,
    limit_file: &'static str,
    events_file: &'static str,
}

impl Cgroup {
    /// A machine may mount both versions. The memory controller is then version 1's, if that lists it.
    fn find(memberships: &str, mounts: &str) -> Option<Self> {
        let versions = [
            ("memory", "cgroup", "memory.limit_in_bytes", "memory.oom_control"),
            ("", "cgroup2", "memory.max", "memory.events"),
        ];
        versions.into_iter().find_map(|(controller, file_system, limit_file, events_file)| {
            let listed = |list: &str| list.split(',').any(|name| name == controller);
            let mut groups = memberships.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
            let (_, group) = groups.find(|(controllers, _)| listed(controllers))?;
            mounts.lines().find_map(|line| {
                let fields: Vec<_> = line.split(' ').collect();
                let [_, _, _, root, mount, .., kind, _, options] = fields[..] else { return None };
                // A container's mount shows only its own part of the hierarchy.
                let directory = Path::new(mount).join(Path::new(group).strip_prefix(root).ok()?);
                (kind == file_system && (controller.is_empty() || listed(options))).then(|| Self {
                    mount: mount.into(),
                    directory,
                    limit_file,
                    events_file,
                })
            })
        })
    }

    fn ancestors(&self) -> impl Iterator<Item = &Path> {
        self.directory.ancestors().take_while(|directory| directory.starts_with(&self.mount))
    }

    fn limit(&self) -> Option<u64> {
        self.ancestors().filter_map(|group| read(group.join(self.limit_file)).trim().parse().ok()).min()
    }

    /// In version 2, a group without the controller is counted by the nearest parent that has it.
    fn kills(&self) -> Option<u64> {
        self.ancestors().find_map(|group| field(&read(group.join(self.events_file)), "oom_kill"))
    }
}

fn read(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

fn field(text: &str, name: &str) -> Option<u64> {
    text.split_whitespace().skip_while(|word| *word != name).nth(1)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_2_has_the_least_limit_of_its_parents_and_the_nearest_count() {
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir_all(dir.path().join("job/step/task")).unwrap();
        for (file, text) in [
            ("job/memory.max", "4096\n"),
            ("job/step/memory.max", "max\n"),
            ("job/step/memory.events", "max 9\noom 5\noom_kill 3\noom_group_kill 0\n"),
        ] {
            fs::write(dir.path().join(file), text).unwrap();
        }
        let mounts = format!("30 20 0:26 / {} rw shared:4 - cgroup2 cgroup2 rw,nsdelegate", dir.path().display());
        let group = Cgroup::find("0::/job/step/task\n", &mounts).unwrap();
        assert_eq!((group.limit(), group.kills()), (Some(4096), Some(3)));
    }

    #[test]
    fn version_1_is_found_in_a_container_that_mounts_both() {
        let mounts = "1 0 0:1 / /c/unified rw - cgroup2 cgroup2 rw\n\
                      2 0 0:2 /docker/a /c/cpu rw - cgroup cgroup rw,cpu\n\
                      3 0 0:3 /docker/a /c/memory rw - cgroup cgroup rw,memory\n";
        let group = Cgroup::find("4:memory:/docker/a/b\n1:cpu:/docker/a\n0::/\n", mounts).unwrap();
        assert_eq!((group.directory.to_str(), group.events_file), (Some("/c/memory/b"), "memory.oom_control"));
    }
}
