//! `list`, `show` and `init`, which recipes a run reads, and recipes on top of others.

use serde_json::json;

use super::*;

#[test]
fn list_and_show_tell_what_a_recipe_declares() {
    let s = Space::new();
    s.recipe(format!(
        r#"params.gpus = ["gfx942", "gfx1151"]
        source.src = {{ urls = "https://example.org/a.tar", sha256 = "{}", version = "1.0" }}
        [build.lib]
        template = "sh"
        description = "A library"
        inputs.src = "src:sub"
        params = "gpus"
        script = "configure\nmake\n""#,
        HASH.to_uppercase()
    ));
    let table = "host  path\n\
                 lib   build        A library\n\
                 src   unpack  1.0\n";
    assert_eq!(s.drv("list").ok().says("`derivations`").says("`--all` adds 2 intermediate").stdout, table);
    for command in ["list --all", "list src/archive", "realise lib -n --all", "realise src/archive -n"] {
        assert!(s.drv(command).ok().stdout.contains("src/archive"), "{command}");
    }
    assert_eq!(s.drv("realise src -n").ok().says("`--all` adds 1 intermediate").stdout, "may build src\n");
    assert_eq!(listed(&s, "src", "pin"), [("src".into(), Value::Null), ("src/archive".into(), HASH.into())].into());
    assert_eq!(listed(&s, "--all", "kind")["lib/inputs/src"], "select");

    let shown = s.drv("show lib --json --set gpus=gfx90a").ok().json();
    assert_eq!(shown["id"], ids(&s, "--set gpus=gfx90a")["lib"]);
    assert_eq!(shown["attributes"]["params.gpus"], "gfx90a");
    assert_eq!(shown["inputs"][0], json!({ "role": "toolchain", "name": "host", "id": ids(&s, "")["host"] }));
    let text = s.drv("show lib").ok().stdout;
    assert!(text.contains("\ndeclared     derivations/test.toml:3\n"), "{text}");
    assert!(text.ends_with("\nscript       configure\n             make\n"), "{text}");
    assert!(s.drv("show archive").ok().stdout.contains("https://example.org/a.tar"));
}

#[test]
fn the_nearest_directory_of_recipes_is_read_else_the_built_in_ones() {
    let s = Space::new();
    assert!(s.drv("list").ok().says("built-in").stdout.contains("rocm-thunk"));
    s.write("derivations/a.toml", "merge.a.from = 'b'");
    s.write("derivations/B.TOML", "merge.b.from = []");
    for ignored in ["derivations/data/c.toml", "derivations/._a.toml", "derivations/a.toml~", "deep/er/file"] {
        s.write(ignored, "no recipe");
    }
    let mut below = s.drv("list").command();
    let below = below.current_dir(s.path("deep/er")).output().unwrap();
    assert_eq!(below.stdout, b"a  merge\nb  merge\n");
    assert!(String::from_utf8_lossy(&below.stderr).contains("`../../derivations`"));
}

#[test]
fn a_users_recipes_build_on_the_built_in_ones() {
    let s = Space::new();
    let built_in = ids(&s, "");
    let for_gfx942 = ids(&s, "--set gpu_targets=gfx942");
    s.write("derivations/other.toml", "import.builtin.builtin = true");
    s.recipe(
        r#"import.builtin.builtin = true
        params.gpu_targets = ["gfx942"]
        build.tool = { template = "builtin/cmake", runtime = "builtin/libnuma", inputs.src = "../home" }
        build.notes = { template = "sh", inputs.drm = "builtin/libdrm", script = 'cp "$drm/version" "$out"' }"#,
    );
    let ours = ids(&s, "");
    assert!(ours["tool"].is_string() && !s.path("derivations/drv.lock").exists());
    assert_eq!(ours["builtin/rocm-thunk"], built_in["rocm-thunk"]);
    assert_eq!(ours["builtin/example-kernel"], for_gfx942["example-kernel"]);
    assert_ne!(ours["builtin/example-kernel"], built_in["example-kernel"]);

    s.write("my-libdrm/version", "mine");
    s.drv("realise notes --offline --override builtin/libdrm=my-libdrm").ok();
    assert_eq!(s.read("result/version"), "mine");
}

#[test]
fn an_override_replaces_a_source_before_or_after_its_patches() {
    let s = Space::new();
    s.recipe(format!("source.src = {{ git = 'https://example.org/a', rev = '{COMMIT}', patches = './p.patch' }}"));
    s.write("derivations/p.patch", "--- a/f\n+++ b/f\n@@ -1 +1 @@\n-old\n+new\n");
    s.write("checkout/f", "old\n");
    s.drv("realise src --offline --override src=checkout").ok();
    assert_eq!(s.read("result/f"), "old\n");
    s.drv("realise src --offline --override src/tree=checkout").ok();
    assert_eq!(s.read("result/f"), "new\n");
}

#[test]
fn values_reach_a_script_as_variables_and_stay_text() {
    let s = Space::new();
    s.recipe(format!(
        r#"params = {{ who = "x", list = ["a", 2, true] }}
        fetch.unfetched = {{ urls = "https://example.org/a", sha256 = "{HASH}" }}
        [build.a]
        template = "sh"
        params = ["who", "list"]
        pins.pin = "unfetched"
        script = 'echo "$who|$list|$pin" > "$out/x"'"#
    ));
    s.drv("realise a --offline --set").arg("who=$(false); `false`, '\"=").ok();
    assert_eq!(s.read("result/x"), format!("$(false); `false`, '\"=|a 2 true|{HASH}\n"));
}

#[test]
fn init_writes_a_starter_and_overwrites_nothing() {
    let s = Space::new();
    assert_eq!(s.drv("init").ok().stdout, "derivations/hello.toml\n");
    assert!(ids(&s, "hello")["hello"].is_string());
    s.write("derivations/hello.toml", "# mine");
    s.drv("init").fails().says("exists already");
    assert_eq!(s.read("derivations/hello.toml"), "# mine");
}

#[test]
#[ignore = "needs Debian's packages"]
fn the_starter_builds_and_runs() {
    let s = Space::real();
    s.drv("init").ok();
    s.drv("realise hello --set who=ROCm").ok();
    assert_eq!(sh(s.dir(), "result/bin/hello"), "Hello, ROCm\n");
}

#[test]
fn init_writes_the_built_in_recipes_with_the_same_ids() {
    let s = Space::new();
    s.drv("init --builtin project").ok();
    assert_eq!(ids(&s, "-f project/derivations"), ids(&s, ""));
}
