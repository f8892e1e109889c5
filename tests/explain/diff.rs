//! `drv diff`, of closures and of recipes.

use serde_json::json;

use super::*;

/// The directories `old` and `new`, as the sources of those names, behind the links `a` and `b`.
fn store_both(s: &Space) {
    s.recipe("[source.old]\npath = '../old'\n[source.new]\npath = '../new'");
    s.drv("realise old -o a").ok();
    s.drv("realise new -o b").ok();
}

#[test]
fn files_are_listed_with_hashes_sizes_and_lines() {
    let s = Space::new();
    sh(
        s.dir(),
        "mkdir old new; echo same | tee old/same new/same old/mode new/mode; chmod +x new/mode
         printf '1\n2\n' > old/text; printf '1\n3\n' > new/text; printf x > old/gone; mkdir new/empty
         ln -s here old/link; ln -s there new/link",
    );
    store_both(&s);
    insta::assert_snapshot!(s.drv("diff a b").ok().stdout, @"
    added   empty  empty directory
    removed gone  3ae7d805f678 1 B
    changed link  symlink to here → symlink to there
    changed mode  8f5f79506d85 5 B → 8f5f79506d85 5 B executable
    changed text  a37d46d908a5 4 B → 4d35f9e942dd 4 B
        @@ -1,2 +1,2 @@
         1
        -2
        +3
    5 files differ: 3 changed, 1 added, 1 removed.
    ");
    let json = s.drv("diff old new --json").ok().json();
    assert_eq!([&json["changed"], &json["added"], &json["removed"]], [3, 1, 1]);
    let gone = json!({"type": "file", "hash": blake3::hash(b"x").to_string(), "size": 1, "executable": false});
    assert_eq!(json["files"][1], json!({"path": "gone", "status": "removed", "old": gone, "new": null}));

    s.drv("diff a b --exit-code").exits(1);
    assert_eq!(s.drv("diff a old --exit-code").ok().stdout, "No file differs.\n");
    assert_has(&s.drv("diff a b --limit 2").ok().stdout, "… and 3 more\n5 files differ");
    s.drv("diff a ./absent").fails().says("does not exist");
    s.drv("diff a ./derivations").fails().says("only with other recipes");
}

#[test]
fn closures_are_compared_and_a_name_is_never_built() {
    let s = Space::new();
    s.recipe(build("lib", "echo 1 > $out/lib", "") + &build("app", "echo app > $out/app", "runtime = ['lib']"));
    let first = s.drv("realise app -o first").ok().path();
    s.drv("diff app").fails().says("has not been realised in two forms");
    edit_recipe(&s, "echo 1", "echo 2");
    s.drv("diff first app").fails().says("`app` is not realised as it now stands");
    s.drv("realise app").ok();
    for operands in [&format!("{} app", first.display()), "first result", "app"] {
        let json = s.drv(format!("diff {operands} --json")).ok().json();
        assert_eq!(fields(&json["files"], &["path", "lines"]), ["lib @@ -1 +1 @@\n-1\n+2\n"], "{operands}");
    }
}

#[test]
fn sections_and_members_are_named() {
    let s = Space::new();
    sh(
        s.dir(),
        r#"for side in old new; do
             mkdir $side; cd $side
             echo "const char word[] = \"$side\"; int f(void) { return 1; }" | cc -xc -c - -o word.o
             echo 'int g(void) { return 2; }' | cc -xc -c - -o same.o
             ar rcD lib.a same.o word.o; cd ..
           done"#,
    );
    store_both(&s);
    let files = s.drv("diff a b --json").ok().json()["files"].take();
    assert_eq!(files[0]["members"]["changed"], json!(["word.o"]));
    assert_eq!(files[1]["sections"]["changed"], json!([".rodata"]));
    assert!(!s.drv("diff a b --brief").ok().stdout.contains("sections"));
}

#[test]
fn markdown_counts_20128_files_and_fits_in_a_comment() {
    let s = Space::new();
    let side = |name, first: u32| build(name, &format!("cd $out; seq {first} {} | split -a4 -l1", first + 20_127), "");
    s.recipe_with(&["split"], side("a", 1) + &side("b", 2));
    s.drv("realise a b --no-link").ok();
    let comment = s.drv("diff a b --format markdown").ok().stdout;
    assert!(comment.starts_with("**20,128 files differ: 20,128 changed.**\n"));
    assert_eq!(comment.matches("| changed |").count(), 50);
    assert_has(&comment, "… and 20,078 more.");
    let longest = s.drv("diff a b --format markdown --limit 20128 --brief").ok().stdout;
    assert!((50_000..65_536).contains(&longest.len()) && longest.ends_with(" more.\n"), "{}", longest.len());
}

fn comment_with_markup(s: &Space) -> String {
    let name = "<b>x|`y`\n# [z](u) @me \\|";
    s.write(format!("old/{name}"), "```\n</details><b>old\n");
    s.write(format!("new/{name}"), "```\n</details><b>new\x1b[2J\n");
    store_both(s);
    s.drv("diff a b --format markdown").ok().stdout
}

#[test]
fn markup_stays_text() {
    let s = Space::new();
    insta::assert_snapshot!(comment_with_markup(&s), @r"
    **1 file differs: 1 changed.**

    |  | file | old | new |
    | --- | --- | --- | --- |
    | changed | `` <b>x\|`y`\n# [z](u) @me \\| `` | `18e4d3b641ea 21 B` | `9cc637c110fa 25 B` |

    <details><summary><code>&#60;b&#62;x|`y`\n# [z](u) @me \|</code></summary>

    ````diff
    @@ -1,2 +1,2 @@
     ```
    -</details><b>old
    +</details><b>new\u{1b}[2J
    ````

    </details>
    ");
    assert_has(&s.drv("diff a b").ok().stdout, r"+</details><b>new\u{1b}[2J");
}

#[test]
#[ignore = "needs cmark-gfm"]
fn githubs_parser_takes_markup_as_text() {
    let s = Space::new();
    s.write("comment.md", comment_with_markup(&s));
    let html = sh(s.dir(), "cmark-gfm --unsafe -e table -e autolink comment.md");
    assert_has(&html, r"<td><code>&lt;b&gt;x|`y`\n# [z](u) @me \|</code></td>");
    assert_eq!(["<b>", "<a ", "<h1>", "<td>", "</details>"].map(|tag| html.matches(tag).count()), [0, 0, 0, 4, 1]);
}

#[test]
fn manifests_show_the_pins_and_patches_that_moved() {
    let s = Space::new();
    let manifest = |zlib: &str, patches: Value| {
        let download = |file: &str| json!({"url": format!("https://example.org/{file}"), "sha256": sha256(file)});
        let downloads = json!({"zlib": download(zlib), "hrx-system": download("hrx.tar.gz")});
        json!({"schema": 1, "downloads": downloads, "hrx": {"patches": patches}}).to_string()
    };
    s.write("old.json", manifest("zlib.tar.gz", json!({"1.patch": sha256("a"), "2.patch": sha256("b")})));
    s.write("new.json", manifest("zlib.tar.gz", json!({"1.patch": sha256("c")})));
    edit(&s, "new.json", &sha256("zlib.tar.gz"), &sha256("newer"));
    let json = s.drv("diff old.json new.json --json").ok().json();
    assert_eq!(fields(&json["causes"], &["kind", "what"]), ["pin zlib/archive", "patch 1.patch", "patch 2.patch"]);
    assert_eq!(json["derivations"]["removed"], json!(["patches/2.patch"]));
    let rebuilt = |name: &str| json["derivations"]["rebuild"].as_array().unwrap().contains(&name.into());
    assert!(rebuilt("zlib") && rebuilt("hrx-system") && !rebuilt("hrx-system/tree"));
    assert_has(
        &s.drv("diff old.json new.json --format markdown --exit-code").exits(1).stdout,
        "| patch removed | `2.patch` |",
    );
    s.drv("diff old.json old.json --exit-code").ok();
}

#[test]
fn recipe_sets_show_a_toolchains_packages() {
    let s = Space::new();
    for (dir, packages) in [
        ("old", [("gcc", "12.1"), ("libc6", "2.36"), ("m4", "1")]),
        ("new", [("bison", "3"), ("gcc", "12.2"), ("libc6", "2.36")]),
    ] {
        let recipe = "[toolchain.cc]\npackages = ['gcc']\n[build.a]\ntoolchain = 'cc'\nscript = 'true'";
        s.write(format!("{dir}/derivations/a.toml"), recipe);
        s.write(format!("{dir}/derivations/drv.lock"), lock(&packages));
    }
    let json = s.drv("diff old new --json").ok().json();
    let causes = fields(&json["causes"], &["kind", "what", "old", "new"]);
    assert_eq!(causes, ["package bison - 3", "package gcc 12.1 12.2", "package m4 1 -"]);
    assert_eq!(json["derivations"]["rebuild"], json!(["cc", "a"]));
}

fn lock(packages: &[(&str, &str)]) -> String {
    let row = |(name, version): &(&str, &str)| {
        let file = format!("pool/{name}_{version}_amd64.deb");
        format!("['{name}', '{version}', 'debian', '{file}', 1, '{}'],", sha256(&file))
    };
    let head =
        "version = 1\n[locked.cc]\nquery = { suite = 'bookworm', packages = ['gcc'] }\nsnapshot = '20260101T000000Z'";
    format!("{head}\nfiles = [{}]", packages.iter().map(row).collect::<String>())
}
