//! Against scripts that pretend to be Slurm, and run each job as it is submitted.

use super::*;

/// Each line of `fates` is for one job: `run`, `unanswered`, `dropped`, or the state in which it ends without running.
const SBATCH: &str = r#"
echo "$*" >> "$site/sbatch.calls"
id=$(wc -l < "$site/sbatch.calls")
fate=$(sed -n "${id}p" "$site/fates")
for argument; do case $argument in --chdir=*) cd "${argument#*=}";; --job-name=*) name=${argument#*=};; esac; done
case $fate in
  run|unanswered) SLURMD_NODENAME=n1 sh > output 2>&1 && state=COMPLETED || state=FAILED;;
  *) state=$fate;;
esac
[ "$fate" = dropped ] || echo "$id|$state|n1|None|$name" >> "$site/queue"
case $fate in unanswered|dropped) echo 'sbatch: error: Socket timed out on send/recv operation' >&2; exit 1;; esac
echo "$id""#;

fn pretend(fates: &str) -> Site {
    let site = Site::new();
    site.s.write("fates", fates.replace(' ', "\n"));
    site.s.recipe(build("a", "memory = '2GiB'", "echo $jobs > $out/jobs"));
    site.program("sinfo", "echo '8|64000|main*|n1'");
    site.program("scontrol", "echo NodeName=n1 CPUEfctv=8 RealMemory=64000");
    site.program("squeue", r#"cat "$site/queue" 2>/dev/null; :"#);
    site.program("scancel", ":");
    site.program("sbatch", SBATCH);
    site
}

#[test]
fn the_submitter_checks_a_nodes_output_and_keeps_one_that_fails() {
    let site = pretend("run");
    site.s.write("main.c", "int main(void) { return 0; }");
    sh(site.s.dir(), "mkdir p; cc main.c -o p/program -Wl,-rpath,/build; ln -s absent p/link");
    let recipe = "[build.a]\ntemplate = 'sh'\ninputs = { p = '../p' }\nscript = 'cp -rP $p/* $out'\n";
    site.s.recipe(recipe);
    site.realise("a").fails().says("absolute RUNPATH `/build`");
    site.s.recipe(format!("{recipe}allow_absolute_runpaths = true"));
    site.realise("a").ok().says("`link` is a link to `absent`");
    assert_eq!(site.calls("sbatch").len(), 1);
}

#[test]
fn a_lost_job_is_submitted_a_bounded_number_of_times() {
    let site = pretend("NODE_FAIL dropped PREEMPTED run");
    site.realise("a").fails().says("Slurm never got the job").says("`a` failed: Slurm job 3 on n1 was pre-empted");
    assert_eq!((site.calls("sbatch").len(), site.spooled()), (3, String::new()));
    site.realise("a").ok();
    site.program("sinfo", "exit 1");
    assert_eq!(site.realise("a --json").ok().built(), [""; 0]);
}

#[test]
fn another_node_goes_on_where_a_lost_one_stopped() {
    let site = pretend("run run");
    let steps = |end| build("a", "", &format!("for n in 1 2 3; do /drv/cached touch $out/$n; {end}; done"));
    site.s.recipe(steps("[ $n != 2 ]"));
    site.realise("a").fails();
    sh(site.s.dir(), "chmod -R u+w nodes; rm -r nodes");
    site.s.recipe(steps(":"));
    let counts = &site.realise("a --json").ok().json()["commands"]["a"];
    assert_eq!([&counts["replayed"], &counts["ran"]], [2, 1]);
    assert!(site.s.drv("why a --commands").ok().stdout.contains("touch /out/opt/rocm/3"));
    assert_eq!(sh(site.s.store(), "find commands -type f | wc -l"), "3\n");
}

#[test]
fn a_job_whose_sbatch_timed_out_is_not_submitted_twice() {
    let site = pretend("unanswered");
    site.realise("a").ok().says("Socket timed out");
    assert_eq!((site.calls("sbatch").len(), site.s.read("result/jobs")), (1, "8\n".into()));
}

#[test]
fn a_job_that_ran_out_of_memory_gets_one_more_try() {
    let site = pretend("OUT_OF_MEMORY OUT_OF_MEMORY OUT_OF_MEMORY run");
    site.realise("a").fails().says("`a` failed: out of memory");
    site.realise("a").ok();
    let calls = site.calls("sbatch");
    assert!(calls[2].ends_with("--cpus-per-task=8 --mem=2048M") && calls[3].ends_with("--cpus-per-task=4 --mem=4096M"));
    assert_eq!(site.s.read("result/jobs"), "4\n");
}

#[test]
fn a_silent_controller_loses_no_job() {
    let site = pretend("TIMEOUT");
    let down =
        r#"echo >> "$site/squeue.calls"; [ $(wc -l < "$site/squeue.calls") -gt 3 ] || { echo down >&2; exit 1; }"#;
    site.program("squeue", &format!("{down}; cat \"$site/queue\""));
    let output = site.realise("a").fails();
    output.says("reached its time limit").says("`time_limit`");
    assert_eq!((output.stderr.matches("`squeue` failed: down").count(), site.calls("sbatch").len()), (1, 1));
}

#[test]
fn a_result_that_the_cache_has_altered_is_not_taken() {
    let site = pretend("run");
    site.configure("latency = '0s'");
    let alter = r#"find "$site/cache" -path '*/packs/*' -type f | while read -r pack; do tr '\0-\377' '\1-\377\0' < "$pack" > "$site/x"; mv "$site/x" "$pack"; done"#;
    site.program("sbatch", &format!("{SBATCH}\n{alter}"));
    site.realise("a").fails().says("does not give `a`");
    assert_eq!(sh(site.s.store(), "ls objects | cut -d- -f2"), "host\n");
}

#[test]
fn a_spool_or_a_store_that_others_can_write_to_is_refused() {
    let site = pretend("run");
    sh(site.s.dir(), "mkdir -p nodes/n1; chmod 777 nodes/n1");
    site.realise("a").fails().says("nodes/n1` belongs to another user, or others may write to it");
    sh(site.s.dir(), "chmod 770 spool*");
    site.realise("a").fails().says("100%j` belongs to another user");
    assert_eq!(site.calls("sbatch").len(), 1);
}

#[test]
fn unusable_settings_are_named_before_anything_runs() {
    let site = pretend("");
    for (setting, message) in [
        ("time_limit = 'soon'", "`soon` cannot be used in `slurm.time_limit`"),
        ("args = ['--array=1-4']", "`--array=1-4` cannot be used in `slurm.args`"),
        ("args = ['-pbig']", "set `slurm.partition`"),
        ("partition = 'big'", "Slurm has no partition `big`"),
        ("max_jobs = 0", "nonzero"),
        ("acount = 'x'", "unknown field `acount`"),
    ] {
        site.configure(setting);
        site.realise("a").fails().says(message);
    }
    site.configure("");
    site.realise("a").env("PATH", "/nowhere").fails().says("`sinfo` is not installed");
    site.s.write("home/.config/drv/config.toml", "");
    site.realise("a").fails().says("needs a cache").says("DRV_SLURM_CACHE");
    assert_eq!(site.calls("sbatch").len(), 0);
}

#[test]
fn a_job_asks_for_none_of_what_its_node_reserves() {
    let site = pretend("run run");
    site.s.recipe(build("a", "memory = '1TiB'", ":") + &build("b", "memory = '1TiB'", ":"));
    site.program("scontrol", "echo NodeName=n1 CPUEfctv=6 RealMemory=64000 CoreSpecCount=2 MemSpecLimit=4000");
    site.realise("a").ok();
    site.program("scontrol", "echo refused >&2; exit 1");
    site.realise("b").ok().says("drv assumes that jobs may use all of a node's memory");
    let calls = site.calls("sbatch");
    assert!(calls[0].contains("--cpus-per-task=6 --mem=60000M"), "{calls:?}");
    assert!(calls[1].contains("--cpus-per-task=8 --mem=64000M"), "{calls:?}");
}
