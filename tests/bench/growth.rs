//! Each command that works on a graph or a closure, at one size and at ten times that.

use std::fmt::Write;

use crate::bench::{Bench, Side, side};

const SIZES: [usize; 2] = [300, 3000];

/// Each row is a command's arguments, and a script that checks that it did the work. `$n` is the number of builds.
const COMMANDS: &[(&str, &str)] = &[
    ("realise all -f $f --dry-run --set word=b", "test $(cat out err | wc -l) -gt $n"),
    ("list -f $f --json", "test $(grep -c '\"id\"' out) -gt $n"),
    ("show all -f $f", "grep -q b$((n - 1)) out"),
    ("graph all -f $f", "grep -q b$((n - 1)) out"),
    ("lock -f $f --locked", "grep -q using err"),
    ("log all -f $f", "grep -q done out"),
    ("why all -f $f --set word=b", "grep -q word out"),
    ("why all -f $f --set word=b --json", "grep -q parameter out"),
    ("report -o report.html", "grep -q b$((n - 1)) report.html"),
    ("diff $job/result $job/result-2", "test -s out"),
    ("test all -f $f", "grep -q counts out err"),
    ("run all -f $f -- ls /opt/rocm", "test $(wc -l < out) = $n"),
    ("export all -f $f --format dir -o it", "test $(ls it | wc -l) -ge $n"),
    ("export all -f $f --format tar.zst -o it", "test $(tar --zstd -tf it | wc -l) -ge $n"),
    ("export all -f $f --format oci -o it", "test -s it"),
    ("export all -f $f --format spdx -o it", "grep -q b$((n - 1)) it"),
    ("push all -f $f --to file://$PWD/cache --key $job/key", "test $(find cache -type f | wc -l) -gt $n"),
    ("realise all -f $f --store store --cache $cache --trust $trust", "test $(ls result/ | wc -l) = $n"),
    ("cache verify $cache", "grep -q 'all is sound' out err"),
    ("cache gc $cache --older-than 1d", "grep -q 'removed 0 objects' out err"),
    ("verify", "grep -q 'no damage' out err"),
    ("keep all -f $f", "drv roots --store $job/store | grep -q keep"),
    ("roots", "grep -q result out"),
    ("gc --dry-run", "grep -q shell out"),
];

/// Writes a binary tree of builds, which all take `word` from its root. `all` refers to each of them.
fn write_recipe(bench: &Bench, count: usize) {
    let mut toml = String::from("params.word = 'a'\nsource.shell.path = '../data/shell'\n");
    toml += "[build.b0]\ntoolchain = 'shell'\nparams = ['word']\nscript = 'echo $word > $out/0'\n";
    for n in 1..count {
        let parent = (n - 1) / 2;
        let script = format!("read x < $up/{parent}; echo $x {n} > $out/{n}");
        writeln!(toml, "[build.b{n}]\ntoolchain = 'shell'\ninputs.up = 'b{parent}'\nscript = '{script}'").unwrap();
    }
    let all: Vec<_> = (0..count).map(|n| format!("b{n}")).collect();
    writeln!(toml, "[build.all]\ntoolchain = 'shell'\nruntime = {all:?}\nscript = 'echo done'").unwrap();
    toml += "[test.counts]\nof = 'all'\ntoolchain = 'shell'\nscript = 'test -e $prefix/1'\n";
    bench.write("it.toml", toml);
}

fn measure(bench: &mut Bench, count: usize) -> Vec<f64> {
    write_recipe(bench, count);
    bench.prepare(
        "exec 2> log; drv realise -f it.toml all b0; drv key generate bench --out key > trust
        drv push all -f it.toml --to file://$job/cache --key key",
    );
    let variables =
        format!("n={count} f=$job/it.toml cache=file://$job/cache DRV_STORE=$job/store; read trust < $job/trust");
    let mut time = |run: &str, check: &str, before: &str| {
        let [run, check] = [run, check].map(|script| format!("{variables}; {script}"));
        bench.median(&Side { before, ..side(&run, &check) })
    };
    let mut times: Vec<_> =
        COMMANDS.iter().map(|(command, check)| time(&format!("drv {command}"), check, "")).collect();
    times.push(time(
        "drv gc --store store",
        "test $(ls store/objects | wc -l) = 0",
        "cp -a $job/store .; rm store/roots/*",
    ));
    bench.clear();
    times
}

pub fn every_command(bench: &mut Bench) {
    let [small, large] = SIZES.map(|count| measure(bench, count));
    println!("\n| command | {} builds | {} builds | growth |\n| --- | --- | --- | --- |", SIZES[0], SIZES[1]);
    let titles = COMMANDS.iter().map(|(command, _)| command.replace(" -f $f", "")).chain(["gc".into()]);
    for (title, (small, large)) in titles.zip(small.iter().zip(large)) {
        println!("| `{title}` | {small:.3} s | {large:.3} s | {:.1}× |", large / small);
    }
}
