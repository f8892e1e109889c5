//! Objects that were edited in the store, and what was built from them.

use serde_json::json;

use super::*;

/// `app` copies a header of `lib`, and `top` copies that. `user` reaches the header through `mid`'s references.
/// `large` has too many files for a run with nothing to do to check. The file of `twice` shares no inode with the header.
const RECIPE: &str = r#"
    params.n = "0"
    build.lib = { template = "sh", script = "mkdir $out/include; echo good > $out/include/word.h" }
    build.app = { template = "sh", inputs.lib = "lib", script = "cat $lib/include/* > $out/f" }
    build.twice = { template = "sh", inputs.lib = "lib", script = "cat $lib/include/* $lib/include/* > $out/f" }
    build.top = { template = "sh", inputs.app = "app", script = "cat $app/f > $out/top" }
    build.mid = { template = "sh", runtime = ["lib"], script = "echo mid > $out/mid" }
    build.user = { template = "sh", deps = ["mid"], params = ["n"], script = "cat $prefix/include/* > $out/f" }
    build.other = { template = "sh", script = "echo other > $out/f" }
    build.large = { template = "sh", runtime = ["lib"], script = "for i in $(seq 99); do echo $i > $out/$i; done" }
"#;

const EDIT: &str = "chmod u+w include/word.h; echo evil > include/word.h; chmod u-w include/word.h";

/// Realises `lib`, and returns its store path.
fn library(s: &Space) -> PathBuf {
    s.recipe(RECIPE);
    s.drv("realise lib --no-link").ok().path()
}

#[test]
fn no_kind_of_edit_reaches_a_build() {
    let s = Space::new().unprivileged();
    let lib = library(&s);
    let edits = [
        EDIT,
        "chmod u+w include; sed -i s/good/evil/ include/word.h; chmod u-w include",
        "chmod u+w include; rm -f include/word.h; chmod u-w include",
        "chmod u+w include; echo evil > include/stray.h; chmod u-w include; touch -d @315532800 include",
        "chmod u+w include; ln -sf /etc/passwd include/word.h; chmod u-w include; touch -d @315532800 include",
    ];
    for (n, edit) in edits.iter().enumerate() {
        let user =
            if is_root() { "setpriv --reuid=$(stat -c %u .) --regid=$(stat -c %g .) --clear-groups" } else { "" };
        sh(&lib, &format!("{user} sh -ec '{edit}'"));
        s.drv(format!("realise user --set n={n}")).ok().says("`lib` was changed in the store");
        assert_eq!(s.read("result/f"), "good\n", "{edit}");
        s.drv("gc").ok();
        s.drv("realise lib --no-link").ok();
    }
    assert_sound_and_collectable(&s);
}

#[test]
fn an_edit_costs_no_build_that_came_before_it_and_is_kept_aside() {
    let s = Space::new();
    let lib = library(&s);
    s.drv("realise twice").ok();
    sh(&lib, EDIT);
    let built = BTreeSet::from_iter(s.drv("realise user twice --json").ok().built());
    assert_eq!(Vec::from_iter(built), ["lib", "mid", "user"]);
    assert_eq!(sh(s.store(), "cat damaged/*-lib/include/word.h"), "evil\n");
}

#[test]
fn a_changed_mode_is_reset_before_a_build_sees_it() {
    let s = Space::new();
    s.recipe(format!(
        "{RECIPE}\nbuild.mode = {{ template = 'sh', inputs.lib = 'lib', script = 'stat -c %a $lib/*/* > $out/f' }}"
    ));
    sh(s.drv("realise lib").ok().path(), "chmod a+x include/word.h");
    assert_eq!(s.drv("realise mode --json").ok().built(), ["mode"]);
    assert_eq!(s.read("result/f"), "444\n");
}

#[test]
fn a_copy_that_lost_its_times_gets_them_back_with_no_build() {
    let s = Space::new();
    library(&s);
    s.drv("realise top").ok();
    let times = || sh(s.store(), "find objects -mindepth 1 -printf '%T@\\n' | sort -u");
    let before = times();
    sh(s.dir(), "mv store old; cp -r old store");
    assert_eq!(s.drv("realise lib app top host --json").ok().built(), [""; 0]);
    assert_eq!(times(), before);
    s.drv("verify").ok();
}

#[test]
fn an_edited_or_emptied_result_is_made_again() {
    let s = Space::new();
    library(&s);
    for (name, edit) in [("lib", EDIT), ("mid", EDIT), ("large", "chmod -R u+w .; rm -r ./*")] {
        s.drv(format!("realise {name}")).ok();
        sh(s.path("result"), edit);
        s.drv(format!("realise {name}")).ok().says("was changed in the store");
        assert_eq!(s.read("result/include/word.h"), "good\n", "{name}");
    }
}

#[test]
fn a_large_closure_is_checked_before_it_is_linked_kept_exported_or_run() {
    let s = Space::new();
    let lib = library(&s);
    s.drv("realise large").ok();
    for command in ["realise large -o new", "keep large", "export large -o large.tar.gz", "run large -- true"] {
        sh(&lib, EDIT);
        s.drv(command).ok().says("`lib` was changed in the store");
        assert_eq!(s.read(lib.join("include/word.h")), "good\n", "{command}");
    }

    s.drv("realise other -o moved").ok();
    sh(&lib, EDIT);
    s.drv("realise large -o moved").fails().says("was edited in the store").says("run the command again");
    s.drv("realise large -o moved").ok();
    assert_eq!(s.read("moved/include/word.h"), "good\n");
}

#[test]
fn a_build_fails_if_its_input_is_edited_while_it_runs() {
    let s = Space::new();
    let script = "set -- $lib/include/word.h; : > begun; while [ ! -e go ]; do sleep 0.05; done; cat $1 > $out/f";
    s.recipe(format!("{RECIPE}\nbuild.slow = {{ template = 'sh', inputs.lib = 'lib', script = '{script}' }}"));
    let lib = s.drv("realise lib").ok().path();
    for is_restored_meanwhile in [false, true] {
        let build = s.drv("realise slow --no-link").spawn();
        let begun = || sh(s.dir(), "find store/runs -name begun 2>/dev/null || true");
        wait_until(|| !begun().is_empty());
        sh(&lib, EDIT);
        if is_restored_meanwhile {
            s.drv("realise lib").ok();
        }
        s.write(Path::new(begun().trim()).with_file_name("go"), "");
        let output = Output::of(build);
        assert!(!output.status.success(), "{output:?}");
        output.says("`lib` was edited in the store");
    }
    assert!(!objects(&s).contains("slow"));
}

#[test]
fn repair_builds_again_what_was_made_from_unseen_damage() {
    let s = Space::new();
    rot(&library(&s).join("include/word.h"));
    s.drv("realise top user other --no-link").ok();
    s.drv("realise app").ok();
    assert_eq!(s.read("result/f"), "#ood\n");

    let repair = s.drv("verify --repair --json").fails();
    repair.says("/result` holds a result that was made from damaged files");
    assert_eq!(repair.json()["tainted"], json!(["app", "user"]));
    assert_eq!(s.drv("realise top user other --json").ok().built(), ["top"]);
    assert_eq!([s.read("result/top"), s.read("result-2/f")], ["good\n"; 2]);
    assert_eq!(s.drv("verify --repair --json").ok().json()["tainted"], json!([]));
    assert_sound_and_collectable(&s);
}

#[test]
fn a_tainted_result_is_used_neither_from_the_store_nor_from_a_cache() {
    let s = Space::new();
    let lib = library(&s);
    let key = s.drv("key generate test --out secret").ok().stdout;
    let cache = format!("file://{}", s.path("cache").display());
    rot(&lib.join("include/word.h"));
    s.drv(format!("realise top --push {cache} --key secret")).ok();
    s.drv("verify").fails();
    s.drv("gc").ok();
    sh(s.store(), "rm index.sqlite*");

    s.drv(format!("realise top --cache {cache} --trust {key}")).ok().says("`app` may have been made from damaged");
    assert_eq!(s.read("result/top"), "good\n");
    assert_eq!(s.drv("realise top --json").ok().built(), [""; 0]);
}

#[test]
fn damage_that_a_run_finds_taints_what_the_run_had_already_accepted() {
    let s = Space::new();
    let lib = library(&s);
    rot(&lib.join("include/word.h"));
    s.drv("realise app --no-link").ok();
    sh(&lib, "touch include");
    s.drv("realise top user").ok();
    assert_eq!([s.read("result/top"), s.read("result-2/f")], ["good\n"; 2]);
}

#[test]
fn no_output_is_written_into_the_store() {
    let s = Space::new();
    s.recipe(RECIPE);
    s.drv("realise lib").ok();
    for command in [
        "realise other -o result/new/link",
        "export other -o result/other.tar.gz",
        "report -o result/include/report.html",
        "key generate test --out result/secret",
        "init result",
    ] {
        s.drv(command).fails().says("` lies in").says("store");
    }
    s.drv("verify").ok();
}

#[test]
fn a_tree_with_paths_longer_than_the_kernel_takes_can_be_verified() {
    let s = Space::new();
    let name = "n".repeat(140);
    let room = 4096 - 90 - s.store().as_os_str().len();
    let deep = format!("{}/", "d".repeat(49)).repeat(room / 50);
    sh(s.dir(), &format!("mkdir -p a/{deep}; echo deep > a/{deep}f"));
    s.write("derivations/test.toml", format!("source.{name}.path = '../a'"));
    s.drv(format!("realise {name}")).ok();
    s.drv("verify").ok();
    assert_eq!(s.drv(format!("keep {name}")).ok().stderr.matches("changed").count(), 0);
    assert_sound_and_collectable(&s);
}

#[test]
fn the_extended_attributes_that_a_build_sets_are_removed() {
    let s = Space::new().unprivileged();
    let set = r#"return setxattr(v[1], "user.a", "b", 1, 0);"#;
    let get = r#"return getxattr(v[1], "user.a", 0, 0) >= 0;"#;
    s.write("mark.c", format!("#include <sys/xattr.h>\nint main(int n, char **v) {{ if (n > 2) {set} {get} }}"));
    sh(s.dir(), "cc -static -o mark mark.c");
    let script = "mkdir $out/d; echo a > $out/d/f; $mark $out/d set; $mark $out/d/f set";
    s.recipe(format!("build.marked = {{ template = 'sh', inputs.mark = './../mark', script = '{script}' }}"));
    s.drv("realise marked").ok();
    sh(s.dir(), "./mark result/d; ./mark result/d/f");
    s.drv("verify").ok();
}

#[test]
#[ignore = "needs root"]
fn a_user_is_told_of_the_files_that_root_left() {
    let s = Space::new().unprivileged();
    library(&s);
    for part in ["locks", "files", "records", "index.sqlite*"] {
        sh(s.store(), &format!("chown -R 0:0 {part}"));
        s.drv("realise other").fails().says("belongs to another user, root").says("sudo chown -hR");
        sh(s.store(), "chown -hR --reference=. .");
    }
    s.drv("realise other").ok();
}
