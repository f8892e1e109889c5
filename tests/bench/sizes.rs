//! ROCm's own sizes, where time must grow in step with the work and memory must stay small.

use std::mem::replace;

use crate::bench::{Bench, side};
use crate::jobs::{IS_COLLECTED, REALISE_GRAPH, pack, write_graph, write_sources};

/// A 0.9 GB package and a 9 GB one, half of each in one file.
pub fn package(bench: &mut Bench) {
    let rounds = replace(&mut bench.rounds, 1);
    for (size, megabytes) in [("0.9 GB", 450), ("9 GB", 4500)] {
        bench.prepare(&format!(
            "fill() {{ for n in $(seq 99); do tar -cf - -C $data binaries 2> log || break; done | head -c {megabytes}000000; }}
            mkdir tree; fill > tree/large; fill | (cd tree; split -b 45000001)"
        ));
        pack(bench, "it");
        let (realise, same) =
            ("drv realise -f $job/it.toml it --store $job/store -o $job/result", "diff -r $job/result/ $job/tree");
        let untar = side("tar --zstd -xf $job/it.tar.zst", "diff -r tree $job/tree; rm -r tree");
        bench.compare(&format!("unpack a {size} package"), side(realise, same), None, Some(("tar --zstd -x", untar)));
        let reads_back = "test $(tar --zstd -xOf it.tar.zst --wildcards '*large' | cksum | tr ' ' -) = $(cksum < $job/tree/large | tr ' ' -)";
        let export = side("drv export $job/result --store $job/store --format tar.zst -o it.tar.zst", reads_back);
        let tar = side("tar -cf - -C $job tree | zstd -q -T0 -o it.tar.zst", reads_back);
        bench.compare("export it", export, None, Some(("tar, zstd -T0", tar)));
        // Memory does not hold both sides' inputs, so each reads its own first.
        let [stored, plain] =
            ["$job/store/objects", "$job/tree $job/it.tar.zst"].map(|it| format!("find {it} -type f -exec cat {{}} +"));
        let verify = side("drv verify --store $job/store", "grep -q GiB out err").after(&stored);
        let hash = side("b3sum $job/tree/* $job/it.tar.zst", "test $(wc -l < out) -gt 10").after(&plain);
        bench.compare("verify it", verify, None, Some(("b3sum", hash)));
        bench.clear();
    }
    bench.rounds = rounds;
}

pub fn patch(bench: &mut Bench) {
    write_sources(bench, "tree", 200_000);
    pack(bench, "it");
    bench.prepare("drv realise -f it.toml it 2> log");
    let new_patch = r#"printf -- '--- a/0/0/0.c\n+++ b/0/0/0.c\n@@ -1,2 +1,2 @@\n-// 0\n+// %s\n %s\n' $round "$(sed -n 2p $job/tree/0/0/0.c)" > p.patch
        { cat $job/it.toml; echo 'patches = ["./p.patch"]'; } > it.toml"#;
    let only_that_is_new =
        r#"test "$(find result/ -type f -links -3)" = result/0/0/0.c; head -n 1 result/0/0/0.c | grep -qx "// $round""#;
    bench.compare(
        "one more patch on 200,000 files",
        side("drv realise -f it.toml it --store $job/store", only_that_is_new).after(new_patch),
        None,
        Some(("cp -al", side("cp -al $job/tree .", "test $(find tree -type f | wc -l) = 200000"))),
    );
}

pub fn checkout(bench: &mut Bench) {
    write_sources(bench, "tree", 200_000);
    bench.write("it.toml", "source.it.path = 'tree'");
    let realise = "drv realise -f $job/it.toml it --store $job/store --json -o $job/result";
    // `git status` reads no blob, and writing them would take minutes.
    bench.prepare(&format!(
        "git init -q tree; cd tree; git ls-files -o | git update-index --add --info-only --stdin
        git update-ref HEAD $(git -c user.name=bench -c user.email=bench@example.org commit-tree -m all $(git write-tree --missing-ok))
        cd ..; {realise} 2> log"
    ));
    bench.compare(
        "an unchanged checkout of 200,000 files",
        side(realise, r#"grep -q '"built": \[\]' out"#),
        None,
        Some(("git status", side("git -C $job/tree status", "grep -q clean out"))),
    );
    bench.prepare(&format!(
        "touch -r tree/0/0/0.c time; printf X | dd of=tree/0/0/0.c conv=notrunc status=none; touch -r time tree/0/0/0.c
        {realise} 2> log; grep -q ^X result/0/0/0.c"
    ));
}

/// The whole of a run whose one build does nothing, so an upper bound on the time to start it.
pub fn start(bench: &mut Bench) {
    write_sources(bench, "tree/usr/include", 20_000);
    bench.prepare("cp -r $data/shell/bin tree; for n in 1 2 3; do ln -s $data/binaries tree/usr/$n; done");
    pack(bench, "toolchain");
    for n in 0..30 {
        bench.prepare("rm -r tree");
        write_sources(bench, &format!("tree/include/{n}"), 200);
        bench.write("tree/share/more", "");
        pack(bench, &format!("d{n}"));
    }
    let deps: Vec<_> = (0..30).map(|n| format!("d{n}")).collect();
    bench.write(
        "build.toml",
        format!(
            "[params]\nround = '0'\nset = '0'\n\
             [build.varies]\ntoolchain = 'toolchain'\nparams = ['set']\nscript = 'echo $set > $out/set'\n\
             [build.it]\ntoolchain = 'toolchain'\nparams = ['round']\ndeps = {:?}\nscript = 'echo $round $prefix/include/* > $out/x'",
            [&deps[1..], &["varies".into()]].concat()
        ),
    );
    let realise = "drv realise -f $job --store $job/store";
    bench.prepare(&format!("{realise} it 2> log"));
    let check = "test $(wc -w < result/x) = 30; grep -q \"^$round \" result/x; test $(grep -c ^built err) = 1";
    let (again, new) =
        (format!("{realise} it --set round=$round"), format!("{realise} varies --set set=$round 2> log"));
    bench.compare("a build on a 1.7 GB toolchain and 30 dependencies", side(&again, check), None, None);
    let first = format!("{again} --set set=$round");
    let link = side("cp -al $job/store/objects/*-d[1-9] $job/store/objects/*-d?? .", "test $(ls -d *-d* | wc -l) = 29");
    bench.compare(
        "the same, merging their 5,800 files first",
        side(&first, check).after(&new),
        None,
        Some(("cp -al", link)),
    );
}

pub fn diff(bench: &mut Bench) {
    for tree in ["a", "b"] {
        (0..20_128).for_each(|n| bench.write(format!("{tree}/{}/{n}.h", n / 100), format!("{tree} {n}\n")));
    }
    bench.write("it.toml", "source.a.path = 'a'\nsource.b.path = 'b'");
    bench.prepare("drv realise -f it.toml a b 2> log");
    let markdown = "drv diff $job/result $job/result-2 --store $job/store --format markdown";
    let plain = side("diff -rq $job/a $job/b || test $? = 1", "test $(wc -l < out) = 20128");
    bench.compare(
        "`diff` of 20,128 changed files",
        side(markdown, "grep -q 20,128 out"),
        None,
        Some(("diff -rq", plain)),
    );
}

pub fn graph(bench: &mut Bench, title: &str, count: usize) {
    let rounds = bench.rounds;
    write_graph(bench, count);
    let realise = format!("{REALISE_GRAPH} --store $job/store");
    bench.rounds = 1;
    let all_ran = format!("test $(grep -c '^built b' err) = {count}");
    bench.compare(&format!("{title} trivial builds"), side(&realise, &all_ran), None, None);
    bench.rounds = rounds;
    bench.prepare("ninja");
    let ninja = ("ninja", side("ninja -C $job", "grep -q 'no work to do' out"));
    bench.compare("the same with nothing to do", side(&realise, "test $(wc -l < err) = 1"), None, Some(ninja));
    bench.rounds = 1;
    bench.compare("collect them", side("drv gc", IS_COLLECTED).after("mv $job/store ."), None, None);
    bench.rounds = rounds;
}
