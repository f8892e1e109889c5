//! What an id depends on, and what it does not.

use super::*;

const RECIPE: &str = r#"
[params]
gpus = ["gfx942", "gfx1151"]
unused = 1

[source.src]
urls = ["https://example.org/a.tar.gz"]
sha256 = "HASH"
strip = 1
patches = ["./one.patch", "./two.patch"]

[source.repo]
git = "https://example.org/a.git"
rev = "COMMIT"

[template.base]
toolchain = "repo"
env = { a = "1", b = "2" }
script = '''
configure
make
'''

[build.lib]
template = "base"
inputs = { src = "src", other = "repo" }
deps = ["src", "repo"]
params = ["gpus"]
env = { b = "3" }

[merge.all]
from = ["lib", "repo"]
"#;

fn space(recipe: &str, dir: &str) -> Space {
    let s = Space::new();
    s.write(format!("{dir}/r.toml"), recipe.replace("HASH", HASH).replace("COMMIT", COMMIT));
    s.write(format!("{dir}/one.patch"), "one");
    s.write(format!("{dir}/two.patch"), "two");
    s
}

fn changed_by(recipe: &str, flags: &str) -> Vec<String> {
    changed(&ids(&space(RECIPE, "derivations"), ""), &ids(&space(recipe, "derivations"), flags))
}

#[track_caller]
fn edited(old: &str, new: &str) -> String {
    assert!(RECIPE.contains(old));
    RECIPE.replace(old, new)
}

#[test]
fn formatting_and_order_change_no_id() {
    let same = r#"
        merge.all.from = ["repo", "lib"]  # a comment
        [build.lib]
        script = "configure\nmake\n"
        params = "gpus"
        deps = ["repo", "src", "repo"]
        env.b = 3
        env.a = "1"
        inputs = { other = "repo", src = "src" }
        toolchain = "repo"
        prefix = "/opt/rocm/"
        writable = []
        [source]
        repo = { rev = "COMMIT", git = "https://example.org/a.git", submodules = false }
        src = { patches = ["./one.patch", "././two.patch"], strip = 0x1, sha256 = "HASH", urls = "file:///a" }
        [params]
        gpus = "gfx942 gfx1151"
    "#;
    assert_eq!(changed_by(same, ""), [""; 0]);
}

#[test]
fn the_way_a_file_was_saved_changes_no_id() {
    for saved in [
        RECIPE.replace('\n', "\r\n"),
        format!("\u{feff}{RECIPE}"),
        edited("HASH", &HASH.to_uppercase()).replace("COMMIT", &COMMIT.to_uppercase()),
        edited("HASH", "sha256-yj0WO6sFU4GCciYUBWjzvvfqrBh869doeOC2Pp5EI1Y="),
        edited("HASH", " HASH\u{a0}").replace("COMMIT", "COMMIT ").replace("\"repo\"", "\" repo\""),
        edited("]\n", "] \t\n").trim_end().into(),
    ] {
        assert_eq!(changed_by(&saved, ""), [""; 0], "{saved}");
    }
    assert_eq!(ids(&space(RECIPE, "Mes recettes é"), "-f 'Mes recettes é'"), ids(&space(RECIPE, "derivations"), ""));
}

#[test]
fn descriptions_hints_urls_names_and_unnamed_parameters_change_no_id() {
    let remarks = "description = 'x'\nlicense = 'MIT'\nversion = '2'\nmemory = '8G'\njobserver = 'fifo'\nparams =";
    assert_eq!(changed_by(&edited("params =", remarks), ""), [""; 0]);
    assert_eq!(changed_by(&edited("example.org", "mirror.example.org"), "--set unused=2"), [""; 0]);
    let renamed = space(&edited("repo", "checkout"), "derivations");
    assert_eq!(ids(&renamed, "")["all"], ids(&space(RECIPE, "derivations"), "")["all"]);
}

#[test]
fn a_change_reaches_its_dependants_and_no_others() {
    assert_eq!(changed_by(&edited("make", "make all"), ""), ["all", "lib"]);
    assert_eq!(changed_by(&edited("a = \"1\"", "a = \"1 \""), ""), ["all", "lib"]);
    assert_eq!(changed_by(&edited("b = \"2\"", "b = \"the build's own wins\""), ""), [""; 0]);
    assert_eq!(changed_by(RECIPE, "--set gpus=gfx942"), ["all", "lib"]);
    assert_eq!(changed_by(RECIPE, "--set 'gpus=gfx942, gfx1151'"), [""; 0]);
    assert_eq!(changed_by(&edited("strip = 1", "strip = 0"), ""), ["all", "lib", "src", "src/tree"]);
    let reordered = edited(r#""./one.patch", "./two.patch""#, r#""./two.patch", "./one.patch""#);
    assert_eq!(changed_by(&reordered, ""), ["all", "lib", "src", "src/patches"]);
}
