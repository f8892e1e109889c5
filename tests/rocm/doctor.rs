//! `drv doctor` and the prefix's list of GPUs, on a made-up topology.

use std::process::Command;

use super::repository;
use crate::support::*;

const CPU: &str = "cpu_cores_count 32\nsimd_count 0\ngfx_target_version 0\ndrm_render_minor 0\n";

/// A machine whose `/sys/class` and `/dev` are directories of a space.
struct Machine(Space);

impl Machine {
    fn new() -> Self {
        let space = Space::new();
        space.write("class/kfd/kfd/topology/nodes/0/properties", CPU);
        space.write("dev/null", "");
        Self(space)
    }

    fn add_gpu(&self, node: u32, version: u32, simds: u32) {
        let minor = 127 + node;
        let properties = format!(
            "cpu_cores_count 0\nsimd_count {simds}\nsimd_per_cu 2\ngfx_target_version {version}\n\
             drm_render_minor {minor}\nunique_id 18446744073709551615\n"
        );
        self.0.write(format!("class/kfd/kfd/topology/nodes/{node}/properties"), properties);
        self.0.write(format!("dev/dri/renderD{minor}"), "");
        self.0.write("dev/kfd", "");
    }

    /// Runs a command with no capabilities, so that the modes of the files count even when the tests are root.
    fn run(&self, command: &[&std::ffi::OsStr]) -> String {
        let script = "mount --bind /dev/null dev/null; mount --rbind dev /dev; mount --bind class /sys/class
            exec setpriv --bounding-set=-all --inh-caps=-all \"$@\"";
        let mut unshare = Command::new("unshare");
        unshare.args(["--map-root-user", "--mount", "sh", "-euc", script, "sh"]).args(command);
        unshare.current_dir(self.0.dir()).env("HOME", self.0.path("home")).env("DRV_STORE", self.0.store());
        let output = unshare.output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
        String::from_utf8(output.stdout).unwrap()
    }

    /// Returns what `drv doctor` prints of GPUs. Its sandbox cannot work with this `/dev`, which does not matter here.
    fn doctor(&self) -> String {
        let report = self.run(&[Drv::binary().as_ref(), "doctor".as_ref()]);
        let lines = report.lines().skip_while(|line| line.split_whitespace().nth(1) != Some("gpu"));
        Vec::from_iter(lines.take_while(|line| !line.starts_with("this machine"))).join("\n")
    }

    fn listed_targets(&self) -> String {
        self.run(&["sh".as_ref(), repository("derivations/hip/list-gpus.sh").as_ref()])
    }
}

#[test]
fn doctor_names_each_gpu_and_the_targets_to_set() {
    let machine = Machine::new();
    machine.add_gpu(1, 110501, 80);
    machine.add_gpu(2, 90010, 208);
    machine.add_gpu(10, 110501, 80);
    insta::assert_snapshot!(machine.doctor(), @r"
    ok      gpu      `/dev/kfd` can be opened
                     node 1: gfx1151, with 40 compute units; `/dev/dri/renderD128` can be opened
                     node 2: gfx90a, with 104 compute units; `/dev/dri/renderD129` can be opened
                     node 10: gfx1151, with 40 compute units; `/dev/dri/renderD137` can be opened
    ok      targets  build for this machine with `--set gpu_targets=gfx1151,gfx90a`
    ");
}

#[test]
fn doctor_says_why_a_gpu_cannot_be_used() {
    let machine = Machine::new();
    let says = |text: &str| {
        let report = machine.doctor();
        assert!(report.starts_with("note") && report.contains(text), "`{text}` is not in:\n{report}");
        report
    };
    assert!(!says("the kernel's `amdgpu` driver").contains("gpu_targets"));

    machine.add_gpu(1, 110501, 80);
    sh(machine.0.dir(), "chmod 0 dev/dri/renderD128");
    says("`/dev/dri/renderD128` cannot be opened: Permission denied");
    assert!(says("join the group").contains("gpu_targets=gfx1151`"));

    sh(machine.0.dir(), "rm -f dev/dri/renderD128 dev/kfd");
    says("--device /dev/kfd");

    sh(machine.0.dir(), "chmod 0 class/kfd/kfd/topology/nodes/1/properties");
    says("node 1: a GPU that this container or job may not use");

    machine.add_gpu(2, 0, 80);
    sh(machine.0.dir(), "rm dev/kfd");
    assert!(!says("node 2: a GPU whose target this kernel does not name").contains("gpu_targets"));
}

#[test]
fn the_compilers_list_of_gpus_has_those_that_can_be_read() {
    let machine = Machine::new();
    assert_eq!(machine.listed_targets(), "");
    machine.add_gpu(1, 110501, 80);
    machine.add_gpu(2, 90402, 608);
    machine.add_gpu(3, 90010, 208);
    sh(machine.0.dir(), "chmod 0 class/kfd/kfd/topology/nodes/2/properties");
    assert_eq!(machine.listed_targets(), "gfx1151\ngfx90a\n");
}
