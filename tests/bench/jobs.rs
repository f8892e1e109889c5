//! The jobs that Nix does too.

use std::fmt::Write;

use crate::bench::{Bench, side};

const LAYERS: usize = 20;

/// Writes one graph of trivial builds as `builds.toml`, `builds.nix` and `build.ninja`. Each takes three from the layer
/// below, and `top` names the last layer.
pub fn write_graph(bench: &Bench, count: usize) {
    let width = count / LAYERS;
    let mut toml = String::from("source.shell.path = '../data/shell'\ntemplate.t.toolchain = 'shell'\n");
    let (mut nix, mut ninja) = (String::from("let\n"), String::from("rule step\n  command = echo $out > $out\n"));
    for n in 0..count {
        let below = |offset| format!("b{}", (n / width - 1) * width + (n + offset) % width);
        let inputs: Vec<_> =
            ["a", "b", "c"].into_iter().zip(0..).filter(|_| n >= width).map(|(key, i)| (key, below(i))).collect();
        let each =
            |text: fn(&str, &str) -> String| inputs.iter().map(|(key, name)| text(key, name)).collect::<String>();
        let script = each(|key, _| format!("read x < ${key}/x; ")) + &format!("echo {n} > $out/x");
        let keys = each(|key, name| format!("inputs.{key} = '{name}'\n"));
        writeln!(toml, "[build.b{n}]\ntemplate = 't'\n{keys}script = '{script}'").unwrap();
        // Nix's output is a lone file, which spares it a `mkdir`.
        let (script, keys) = (script.replace("/x", ""), each(|key, name| format!("{key} = {name}; ")));
        let how = format!(r#"system = builtins.currentSystem; builder = "/bin/sh"; args = ["-ec" "{script}"];"#);
        writeln!(nix, r#"b{n} = derivation {{ name = "b{n}"; {keys}{how} }};"#).unwrap();
        writeln!(ninja, "build b{n}: step{}", each(|_, name| format!(" {name}"))).unwrap();
    }
    let top = (count - width..count).map(|n| format!("b{n}")).collect::<Vec<_>>().join(" ");
    bench.write("builds.toml", toml);
    bench.write("builds.nix", format!("{nix}in [ {top} ]"));
    bench.write("build.ninja", ninja);
    bench.write("top", top);
}

pub const REALISE_GRAPH: &str = "read top < $job/top || :; drv realise -f $job/builds.toml --no-link $top";

pub fn builds(bench: &mut Bench) {
    write_graph(bench, 1000);
    let nix_build = "nix-build $job/builds.nix --no-out-link";
    let bubblewrap = "mkdir o; seq 1000 | xargs -P $(nproc) -I N $data/peers/usr/lib/*/ld-linux* \
        --library-path $data/peers/usr/lib/$(uname -m)-linux-gnu $data/peers/usr/bin/bwrap --unshare-all \
        --ro-bind $data/shell/bin /bin --proc /proc --dev /dev --bind o /out /bin/sh -c 'echo N > /out/N'";
    bench.compare(
        "1,000 trivial sandboxed builds",
        side(REALISE_GRAPH, "test $(cat store/objects/*-b*/x | sort -u | wc -l) = 1000"),
        Some(side(nix_build, "test $(cat nix/nix/store/*-b*[0-9] | sort -u | wc -l) = 1000")),
        Some(("bwrap", side(bubblewrap, "test $(cat o/* | wc -l) = 1000"))),
    );
    bench.prepare(&format!("exec 2> log; {REALISE_GRAPH}; {nix_build}; ninja"));
    let idle = "test $(wc -l < out) = 50; if grep ^building err; then exit 1; fi";
    bench.compare(
        "the same with nothing to do",
        side(&format!("{REALISE_GRAPH} --store $job/store"), idle),
        Some(side(&format!("{nix_build} --store $job/nix"), idle)),
        Some(("ninja", side("ninja -C $job", "grep -q 'no work to do' out"))),
    );
}

/// Packs `$job/tree` as `NAME.tar.zst`, and declares it in `NAME.toml`.
pub fn pack(bench: &Bench, name: &str) {
    bench.prepare(&format!(
        r#"tar -chf - tree | zstd -q -T0 -o {name}.tar.zst
        printf '[source.{name}]\nurls = ["file://%s"]\nsha256 = "%s"\nstrip = 1\n' \
            $job/{name}.tar.zst $(drv hash {name}.tar.zst) > {name}.toml"#
    ));
}

fn unpack(bench: &mut Bench, title: &str) {
    pack(bench, "it");
    bench.prepare("nix hash path $(realpath tree) > nar-hash");
    let prefetch = "read pin < $job/nar-hash; nix store prefetch-file --unpack --name it --expected-hash $pin file://$job/it.tar.zst";
    bench.warm = "$job/it.tar.zst";
    bench.compare(
        title,
        side("drv realise -f $job/it.toml it", "diff -r result/ $job/tree/"),
        Some(side(prefetch, "diff -r nix/nix/store/*-it $job/tree/")),
        Some(("tar --zstd -x", side("tar --zstd -xf $job/it.tar.zst", "diff -r tree $job/tree/"))),
    );
}

pub fn unpack_binaries(bench: &mut Bench) {
    bench.prepare("ln -s $data/binaries tree");
    unpack(bench, "fetch, check and unpack binaries");
}

/// Distinct files of 0.2 to 8 kB that compress as code does, 25 to a directory.
pub fn write_sources(bench: &Bench, dir: &str, count: usize) {
    let lines: Vec<_> = [include_str!("bench.rs"), include_str!("sizes.rs")].iter().flat_map(|it| it.lines()).collect();
    for n in 0..count {
        let mut text = format!("// {n}\n");
        for line in 0..4 + n * 37 % 140 {
            writeln!(text, "{} // {}", lines[(n * 31 + line * (1 + n % 7)) % lines.len()], n * line % 997).unwrap();
        }
        bench.write(format!("{dir}/{}/{}/{n}.c", n / 1000, n / 25 % 40), text);
    }
}

pub fn unpack_sources(bench: &mut Bench) {
    write_sources(bench, "tree", 50_000);
    unpack(bench, "the same for 50,000 small files");
}

const ADD: &str = "drv realise -f $job/add.toml binaries";
const NIX_ADD: &str = "nix-store --add $data/binaries";
const HAS_BINARIES: &str = "diff -r result/ $data/binaries";
const NIX_HAS_BINARIES: &str = "diff -r nix/nix/store/*-binaries $data/binaries";

/// Fills the job's two stores, and writes each one's path to a file.
fn add_binaries(bench: &Bench) {
    bench.write("add.toml", "source.binaries.path = '../data/binaries'");
    bench.prepare(&format!("{ADD} > drv-path 2> log; {NIX_ADD} > nix-path"));
}

pub fn add_and_verify(bench: &mut Bench) {
    add_binaries(bench);
    bench.warm = "$data/binaries";
    bench.compare(
        "add a directory of binaries",
        side(ADD, HAS_BINARIES),
        Some(side(NIX_ADD, NIX_HAS_BINARIES)),
        Some(("cp -r", side("cp -r $data/binaries result", HAS_BINARIES))),
    );
    let (verify, nix_verify) =
        ("drv verify --store $job/store", "nix-store --store $job/nix --verify --check-contents");
    // That it did read everything is shown by its finding one changed byte, in a file of unchanged size and time.
    let finds_damage = |command: &str, object: &str| {
        format!(
            r#"file=$(find {object} -type f -size +9M | head -n 1); cp -p $file saved
            put() {{ chmod u+w $file; dd of=$file bs=1 count=1 conv=notrunc status=none; chmod u-w $file; touch -r saved $file; }}
            echo | put; if {command} > damaged 2>&1; then exit 1; fi; put < saved; rm -f saved"#
        )
    };
    let hash_all = "find $data/binaries -type f -exec b3sum {} +";
    bench.warm = "$data/binaries $job/store/objects $job/nix";
    bench.compare(
        "verify them",
        side(
            verify,
            &(finds_damage(verify, "$(cat $job/drv-path)") + &format!("; cd $job; {ADD} --store store 2> log")),
        ),
        Some(side(nix_verify, &finds_damage(nix_verify, "$job/nix$(cat $job/nix-path)"))),
        Some(("b3sum", side(hash_all, "test $(wc -l < out) = $(find $data/binaries -type f | wc -l)"))),
    );
}

pub fn push_and_pull(bench: &mut Bench) {
    add_binaries(bench);
    let push = "drv push $job/result --store $job/store --to file://$PWD/cache --key $job/key";
    let nix_push = r#"nix copy --store $job/nix --to "file://$PWD/nix-cache?compression=zstd&parallel-compression=true" $(cat $job/nix-path)"#;
    let compress = "zstd -q -T0 $job/binaries.tar -o binaries.tar.zst";
    bench.prepare(&format!("drv key generate bench --out key 2> log; tar -cf binaries.tar -C $data binaries; {push} 2> log; {nix_push} 2> log; {compress}"));
    let is_as_large =
        |name: &str| format!("test $(du -sm {name} | cut -f1) -ge $(($(du -sm $job/{name} | cut -f1) - 1))");
    bench.warm = "$job/binaries.tar $job/store/objects $job/nix";
    bench.compare(
        "push them to a directory",
        side(push, &is_as_large("cache")),
        Some(side(nix_push, &is_as_large("nix-cache"))),
        Some(("zstd -T0", side(compress, &is_as_large("binaries.tar.zst")))),
    );
    bench.prepare(r#"du -sb cache nix-cache | xargs | awk '{ printf "the caches hold %d and %d bytes: %.3f×\n", $1, $3, $1 / $3 }' >&2"#);
    bench.warm = "$job/binaries.tar.zst $job/cache $job/nix-cache";
    bench.compare(
        "pull them into an empty store",
        side("drv realise $(cat $job/drv-path) --cache file://$job/cache", HAS_BINARIES),
        Some(side("nix copy --no-check-sigs --from file://$job/nix-cache $(cat $job/nix-path)", NIX_HAS_BINARIES)),
        Some((
            "zstd -d",
            side("zstd -q -d $job/binaries.tar.zst -o binaries.tar", "cmp binaries.tar $job/binaries.tar"),
        )),
    );
}

pub const IS_COLLECTED: &str = r#"test -z "$(ls store/objects)""#;

pub fn collect(bench: &mut Bench) {
    write_graph(bench, 10_000);
    (0..10_000).for_each(|n| bench.write(format!("plain/b{n}/x"), format!("{n}\n")));
    bench.prepare(&format!("{REALISE_GRAPH} 2> log; nix-store --add plain/*"));
    bench.compare(
        "collect 10,000 objects",
        side("drv gc", IS_COLLECTED).after("cp -a $job/store .; test $(ls store/objects | wc -l) -gt 10000"),
        Some(side("nix-store --gc", r#"test -z "$(ls nix/nix/store)""#).after("cp -a $job/nix .")),
        Some(("rm -r", side("rm -r plain", "test ! -e plain").after("cp -a $job/plain ."))),
    );
}
