//! Debian's munge and Slurm on loopback: a controller, and the nodes `n1` and `n2` with two cores each.

use std::ops::Deref;
use std::process::{Command, Stdio};

use super::*;

pub struct Cluster {
    /// In the order in which they end.
    pub nodes: Vec<Daemon>,
    _services: [Daemon; 2],
    site: Site,
}

impl Deref for Cluster {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

impl Cluster {
    pub fn start() -> Self {
        let (site, [port, first, second]) = (Site::new(), [(); 3].map(|()| free_port()));
        let dir = site.s.path("slurm");
        let dir = dir.display();
        let configuration = format!(
            "ClusterName=test\nSlurmctldHost=localhost(127.0.0.1)\nSlurmctldPort={port}\nSlurmUser=root\n\
             CommunicationParameters=NoCtldInAddrAny,NoInAddrAny\nAuthInfo=socket={dir}/munge\nMailProg=/bin/true\n\
             StateSaveLocation={dir}/state\nSlurmdSpoolDir={dir}/%n\nSlurmctldPidFile={dir}/pid\nSlurmdPidFile={dir}/%n.pid\n\
             ProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\nSlurmdParameters=config_overrides\nMessageTimeout=30\n\
             SelectType=select/cons_tres\nSelectTypeParameters=CR_CPU_Memory\nDefMemPerCPU=100\n\
             SchedulerParameters=batch_sched_delay=0,sched_interval=1\nPreemptType=preempt/partition_prio\nPreemptMode=CANCEL\n\
             NodeName=DEFAULT CPUs=2 RealMemory=8000 MemSpecLimit=1000\n\
             NodeName=n1 NodeHostname=localhost NodeAddr=127.0.0.1 Port={first}\n\
             NodeName=n2 NodeHostname=localhost NodeAddr=127.0.0.1 Port={second}\n\
             PartitionName=main Nodes=n1,n2 Default=YES MaxTime=600\nPartitionName=urgent Nodes=n1,n2 PriorityTier=2\n"
        );
        site.s.write("slurm/slurm.conf", configuration);
        sh(site.s.path("slurm"), "umask 077; head -c 64 /dev/urandom > key");
        for program in ["sbatch", "squeue", "scancel"] {
            let kept = if program == "sbatch" {
                r#"{ env; cat; } | tee -a "$site/handed" | sed -n '/^#!/,$p' | "#
            } else {
                ""
            };
            site.program(
                program,
                &format!("echo \"$*\" >> \"$site/{program}.calls\"\n{kept}/usr/bin/{program} \"$@\""),
            );
        }

        // As a machine of its own: all its processes die with it, and its name is the address that it listens on.
        let machine = |name: &str, script: &str| {
            let mut command = Command::new("unshare");
            command.args(["--uts", "--pid", "--mount-proc", "--kill-child", "sh", "-c"]);
            command.arg(format!("hostname localhost; PATH=$PATH:/usr/sbin; {script} > {name}.log 2>&1 & wait"));
            command
                .current_dir(site.s.path("slurm"))
                .env("SLURM_CONF", format!("{dir}/slurm.conf"))
                .stdout(Stdio::null());
            command
        };
        let munged = format!(
            "munged -Ff --socket={dir}/munge --key-file={dir}/key --pid-file={dir}/m.pid --seed-file={dir}/seed"
        );
        let munged = Daemon(
            std::os::unix::process::CommandExt::process_group(&mut machine("munge", &munged), 0).spawn().unwrap(),
        );
        wait_until(|| site.s.path("slurm/munge").exists());
        let controller = Daemon::start(machine("controller", "slurmctld -D"), port);
        let nodes = [("n1", first), ("n2", second)];
        let nodes = nodes.map(|(name, port)| Daemon::start(machine(name, &format!("slurmd -D -N {name}")), port));
        let cluster = Self { nodes: nodes.into(), _services: [controller, munged], site };
        wait_until(|| cluster.slurm("sinfo -h -p main -t idle -o %D") == "2");
        cluster
    }

    /// Runs Slurm's commands, as a user or an administrator would.
    pub fn slurm(&self, script: &str) -> String {
        sh(self.s.dir(), &format!("export SLURM_CONF=$PWD/slurm/slurm.conf; {script}")).trim().into()
    }

    /// A field of `squeue`'s for every job of drv's, oldest first.
    pub fn jobs(&self, field: &str) -> Vec<String> {
        self.slurm(&format!("squeue -h -p main -t all -S i -o '{field}'")).lines().map(String::from).collect()
    }
}
