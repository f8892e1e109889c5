//! `drv why` names each kind of change, and nothing else.

use super::*;

const PATCH: &str = "--- a/a.c\n+++ b/a.c\n@@ -1 +1 @@\n-one\n+two\n";
const SECOND_PATCH: &str = "--- a/b.c\n+++ b/b.c\n@@ -1 +1 @@\n-bee\n+wasp\n";

/// `top` needs `mid`, which needs `leaf`, which has one of everything. All are realised.
fn project() -> Space {
    let s = Space::new();
    let (notes, pin) = (s.write("notes-1.txt", "1"), sha256("1"));
    s.write("derivations/code/a.c", "one\n");
    s.write("derivations/code/b.c", "bee\n");
    s.write("derivations/fix.patch", PATCH);
    s.write("derivations/second.patch", SECOND_PATCH);
    let (notes, other) = (notes.display(), host_toolchain(&["tar"]));
    s.recipe(format!(
        r#"
[params]
target = "gfx90a"
unused = "x"
[fetch.notes]
urls = ["file://{notes}"]
sha256 = "{pin}"
[source.other-host]
path = {other:?}
[source.code]
path = "./code"
patches = ["./fix.patch"]
[build.leaf]
template = "sh"
inputs = {{ src = "code", notes = "notes" }}
params = ["target"]
env = {{ CFLAGS = "-O2" }}
script = '''
cat $src/a.c $notes > $out/leaf
echo $CFLAGS >> $out/leaf
'''
{}{}"#,
        build("mid", "cp $prefix/leaf $out/mid", "deps = ['leaf']\nparams = ['target']"),
        build("top", "cp $prefix/mid $out/top", "deps = ['mid']"),
    ));
    s.drv("realise top").ok();
    s
}

/// Each cause as `KIND WHAT OLD NEW`, with the space's directory left out.
#[track_caller]
fn causes(s: &Space, flags: &str) -> Vec<String> {
    let lines =
        fields(&s.drv(format!("why top --json {flags}")).ok().json()["causes"], &["kind", "what", "old", "new"]);
    lines.iter().map(|line| line.replace(&format!("{}/derivations/", s.dir().display()), "")).collect()
}

#[track_caller]
fn only_cause(s: &Space) -> Value {
    let mut why = s.drv("why top --json").ok().json();
    assert_eq!(why["causes"].as_array().unwrap().len(), 1, "{why:#}");
    why["causes"][0].take()
}

#[test]
fn a_variable_two_steps_down_is_named_before_and_after_the_rebuild() {
    let s = project();
    edit_recipe(&s, "-O2", "-O3");
    assert_eq!(causes(&s, ""), ["env CFLAGS -O2 -O3"]);
    let before = s.drv("why top").ok().stdout;
    assert_has(&before, "variable CFLAGS changed in leaf (derivations/test.toml:13)\n    - -O2\n    + -O3\n");
    assert_has(&before, "leaf (will run) → mid (may be spared) → top (may be spared)");
    assert_has(&before, "1 step will run, 2 may be spared by early cutoff.");

    assert_eq!(s.drv("realise top --json").ok().built(), ["leaf", "mid", "top"]);
    s.drv("realise top").ok();
    assert_eq!(causes(&s, ""), ["env CFLAGS -O2 -O3"]);
    assert_has(&s.drv("why top").ok().stdout, "leaf (ran) → mid (ran) → top (ran)");
}

#[test]
fn a_script_line_and_what_early_cutoff_spared() {
    let s = project();
    edit_recipe(&s, "echo $CFLAGS", "echo  $CFLAGS");
    let cause = only_cause(&s);
    assert_eq!(cause["kind"], "script");
    assert_eq!(cause["lines"], "@@ -2 +2 @@\n-echo $CFLAGS >> $out/leaf\n+echo  $CFLAGS >> $out/leaf\n");
    s.drv("realise top").ok();
    assert_has(&s.drv("why top").ok().stdout, "leaf (ran) → mid (spared) → top (spared)");
}

#[test]
fn a_parameter_is_one_cause_however_many_name_it() {
    let s = project();
    assert_eq!(causes(&s, "--set target=gfx942"), ["parameter target gfx90a gfx942"]);
    let text = s.drv("why top --set target=gfx942").ok().stdout;
    assert_has(&text, "parameter target changed in mid, leaf");
    assert_has(&text, "2 steps will run, 1 may be spared");
    assert!(causes(&s, "--set unused=y").is_empty());
}

#[test]
fn a_pin_is_named_with_its_files_and_nothing_is_fetched() {
    let s = project();
    edit_recipe(&s, "notes-1.txt", "absent-2.txt");
    assert!(causes(&s, "").is_empty());
    let (old, new) = (sha256("1"), sha256("2"));
    edit_recipe(&s, &old, &new);
    assert_eq!(causes(&s, ""), [format!("pin notes sha256 {old} (notes-1.txt) sha256 {new} (absent-2.txt)")]);
}

#[test]
fn a_patch_edited_added_reordered_or_removed() {
    let s = project();
    edit(&s, "derivations/fix.patch", "+two", "+three");
    let cause = only_cause(&s);
    assert_eq!([&cause["kind"], &cause["lines"]], ["patch", "@@ -5 +5 @@\n-+two\n++three\n"]);
    assert!(cause["what"].as_str().unwrap().ends_with("/fix.patch"));
    s.write("derivations/fix.patch", PATCH);

    let mut list = r#"["./fix.patch"]"#;
    for (next, cause) in [
        ("['./second.patch', './fix.patch']", "patch second.patch - second.patch"),
        ("['./fix.patch', './second.patch']", "patch order of patches second.patch, fix.patch fix.patch, second.patch"),
        ("['./second.patch']", "patch fix.patch fix.patch -"),
        ("[] # none", "patch second.patch second.patch -"),
        ("['./fix.patch']", "patch fix.patch - fix.patch"),
    ] {
        edit_recipe(&s, std::mem::replace(&mut list, next), next);
        assert_eq!(causes(&s, ""), [cause]);
        s.drv("realise top").ok();
    }
}

#[test]
fn another_toolchain_or_another_input() {
    let s = project();
    edit_recipe(&s, "[build.leaf]", "[build.leaf]\ntoolchain = 'other-host'");
    assert_eq!(causes(&s, ""), ["toolchain  host other-host"]);
    edit_recipe(&s, "toolchain = 'other-host'", "");
    edit_recipe(&s, "deps = ['mid']", "deps = ['mid', 'leaf']");
    assert_eq!(causes(&s, ""), ["input deps - leaf"]);
}

#[test]
fn a_local_file_is_named_even_after_a_collection() {
    let s = project();
    s.write("derivations/code/b.c", "hornet\n");
    let cause = only_cause(&s);
    assert_eq!([&cause["kind"], &cause["lines"]], ["file", "@@ -1 +1 @@\n-bee\n+hornet\n"]);
    assert_eq!(cause["what"].as_str(), s.path("derivations/code/b.c").to_str());

    s.drv("gc").ok();
    let [old, new] = ["bee\n", "hornet\n"].map(|text| blake3::hash(text.as_bytes()).to_hex()[..12].to_owned());
    assert_eq!(causes(&s, ""), [format!("file code/b.c {old} 4 B {new} 7 B")]);
}

#[test]
fn a_rename_is_no_cause() {
    let s = project();
    edit_recipe(&s, "[build.leaf]", "[build.renamed]");
    edit_recipe(&s, "deps = ['leaf']", "deps = ['renamed']");
    edit_recipe(&s, "$out/mid", "$out/mid;");
    assert_eq!(only_cause(&s)["steps"][0]["name"], "mid");
}

#[test]
fn a_failed_run_or_an_inputs_own_does_not_move_the_baseline() {
    let s = project();
    edit_recipe(&s, "-O2", "-O3");
    s.drv("realise leaf --no-link").ok();
    edit_recipe(&s, "cp $prefix/leaf", "false; cp $prefix/leaf");
    s.drv("realise top").fails();
    assert_eq!(fields(&s.drv("why top --json").ok().json()["causes"], &["kind"]), ["env", "script"]);
}

#[test]
fn projects_that_share_a_name_keep_their_own_history() {
    let s = project();
    let other = Space::new().with_store(s.store());
    other.recipe(build("top", "echo other > $out/x", ""));
    assert_has(&other.drv("why top").ok().stdout, "These recipes have never realised top.");
    other.drv("realise top").ok();
    edit_recipe(&s, "-O2", "-O3");
    assert_eq!(causes(&s, ""), ["env CFLAGS -O2 -O3"]);
    assert_has(&other.drv("why top").ok().stdout, "top is up to date. It was first realised on");
}

#[test]
fn a_collected_result_and_an_input_that_came_out_differently() {
    let s = Space::new();
    s.recipe(
        build("dice", "head -c 16 /dev/urandom > $out/x", "") + &build("top", "cp $prefix/x $out", "deps = ['dice']"),
    );
    assert_has(&s.drv("why top").ok().stdout, "top has not been realised here");
    s.drv("realise top --no-link").ok();
    s.drv("gc").ok();
    assert_has(&s.drv("why top").ok().stdout, "its result is no longer in the store");
    s.drv("realise top").ok();
    assert_has(&s.drv("why top").ok().stdout, "result of dice is not reproducible");
}

#[test]
fn damaged_history_is_forgotten() {
    let s = project();
    sh(s.store(), "for file in history/*/*; do echo scrambled > $file; done");
    assert_has(&s.drv("why top").ok().stdout, "nothing to compare it with");
    s.drv("realise top").ok();
    edit_recipe(&s, "-O2", "-O3");
    assert_eq!(causes(&s, ""), ["env CFLAGS -O2 -O3"]);
}

#[test]
fn needs_shows_the_way() {
    let s = project();
    let way = "top\n  → mid (deps)\n  → leaf (deps)\n  → notes (inputs.notes)\n";
    assert_eq!(s.drv("why top --needs notes").ok().stdout, way);
    s.drv("why leaf --needs top").fails().says("`leaf` does not need `top`").says("it is `top` that needs `leaf`");
}
