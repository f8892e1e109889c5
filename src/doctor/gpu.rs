//! The host's AMD GPUs, as the topology of the kernel's compute driver (KFD) lists them.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, ErrorKind};
use std::path::Path;

use fs_err as fs;
use nix::unistd::{AccessFlags, access};

use super::Finding;
use crate::text::counted;

/// Every program that computes on an AMD GPU opens this device, and then that GPU's render node.
const DRIVER: &str = "/dev/kfd";
/// This directory has one subdirectory for each CPU and each GPU, named by its number.
const NODES: &str = "/sys/class/kfd/kfd/topology/nodes";

struct Gpu {
    node: u32,
    /// An example is `gfx1151`. Old kernels do not say.
    target: Option<String>,
    compute_units: u64,
    render_node: String,
}

#[derive(Default)]
struct Topology {
    gpus: Vec<Gpu>,
    /// The kernel refuses to describe a GPU that this process's cgroup may not use.
    hidden: Vec<u32>,
}

/// Returns the check `gpu`, and the check `targets` if the kernel names the target of any GPU.
pub fn examine() -> Vec<(&'static str, Finding)> {
    let topology = match Topology::read() {
        Ok(topology) => topology,
        Err(error) => {
            return vec![(
                "gpu",
                Finding::lacking(error, "building needs no GPU; to run on one, `/sys` must be readable"),
            )];
        }
    };
    let mut findings = vec![("gpu", topology.access())];
    let targets: BTreeSet<_> = topology.gpus.iter().filter_map(|gpu| gpu.target.as_deref()).collect();
    if !targets.is_empty() {
        let targets = Vec::from_iter(targets).join(",");
        findings.push(("targets", Finding::fine(format!("build for this machine with `--set gpu_targets={targets}`"))));
    }
    findings
}

impl Topology {
    fn read() -> io::Result<Self> {
        let mut topology = Self::default();
        if !Path::new(NODES).exists() {
            return Ok(topology);
        }
        let mut nodes = BTreeSet::new();
        for entry in fs::read_dir(NODES)? {
            nodes.extend(entry?.file_name().to_string_lossy().parse::<u32>());
        }
        for node in nodes {
            match fs::read_to_string(format!("{NODES}/{node}/properties")) {
                Ok(properties) => topology.gpus.extend(Gpu::parse(node, &properties)),
                Err(error) if error.kind() == ErrorKind::PermissionDenied => topology.hidden.push(node),
                Err(error) => return Err(error),
            }
        }
        Ok(topology)
    }

    /// Lists the GPUs, and says whether this user may open them.
    fn access(&self) -> Finding {
        let mut lines = Vec::new();
        let mut errors = Vec::new();
        let mut try_device = |device: &str| match access(device, AccessFlags::R_OK | AccessFlags::W_OK) {
            Ok(()) => format!("`{device}` can be opened"),
            Err(errno) => {
                errors.push(errno);
                match errno {
                    nix::Error::ENOENT => format!("there is no `{device}`"),
                    _ => format!("`{device}` cannot be opened: {}", errno.desc()),
                }
            }
        };
        lines.push(try_device(DRIVER));
        for Gpu { node, target, compute_units, render_node } in &self.gpus {
            let target = target.as_deref().unwrap_or("a GPU whose target this kernel does not name");
            let size = counted(*compute_units as usize, "compute unit");
            lines.push(format!("node {node}: {target}, with {size}; {}", try_device(render_node)));
        }
        for node in &self.hidden {
            lines.push(format!("node {node}: a GPU that this container or job may not use"));
        }

        let remedy = if errors.contains(&nix::Error::EACCES) {
            "to run on one, join the group that owns the device, usually `render`, and log in again"
        } else if self.gpus.is_empty() && self.hidden.is_empty() {
            "running on one needs an AMD GPU and the kernel's `amdgpu` driver"
        } else if self.gpus.is_empty() || !errors.is_empty() {
            "to run on one, ask for it: Docker takes `--device /dev/kfd --device /dev/dri`, and Slurm takes `--gpus 1`"
        } else {
            return Finding::fine(lines.join("\n"));
        };
        Finding::lacking(lines.join("\n"), format!("building needs no GPU; {remedy}"))
    }
}

impl Gpu {
    /// Reads a node's properties, which are a name and a decimal number on each line. Returns `None` for a CPU.
    fn parse(node: u32, properties: &str) -> Option<Self> {
        let properties: HashMap<_, _> = properties.lines().filter_map(|line| line.split_once(' ')).collect();
        let nonzero = |name: &str| properties.get(name)?.parse::<u64>().ok().filter(|&value| value != 0);
        let simds = nonzero("simd_count")?;
        Some(Self {
            node,
            target: nonzero("gfx_target_version").map(target_name),
            compute_units: simds / nonzero("simd_per_cu").unwrap_or(1),
            render_node: format!("/dev/dri/renderD{}", nonzero("drm_render_minor").unwrap_or_default()),
        })
    }
}

/// The version has two decimal digits each for the minor version and the stepping, and the name has one hexadecimal
/// digit for each. So 90010 is `gfx90a`.
fn target_name(version: u64) -> String {
    format!("gfx{}{:x}{:x}", version / 10000, version / 100 % 100, version % 100)
}
