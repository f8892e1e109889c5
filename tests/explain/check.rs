//! What `realise --check` says of builds that differ.

use super::*;

/// What checking one build printed, which must have failed.
#[track_caller]
fn check(s: &Space, programs: &[&str], script: &str, flags: &str) -> Output {
    s.recipe_with(programs, build("a", script, ""));
    s.drv("realise a").ok();
    s.drv(format!("realise a --check {flags}")).fails()
}

#[test]
fn random_bytes_name_their_file_alone_and_both_results_stay() {
    let s = Space::new();
    let checked = check(&s, &[], "echo fixed > $out/steady; head -c 4096 /dev/urandom > $out/noise", "");
    checked.says("`a` is not reproducible: its two builds differ in 1 file").says("changed noise");
    assert!(!checked.stderr.contains("steady") && !checked.stderr.contains("likely cause"), "{}", checked.stderr);
    let command = checked.stderr.lines().find_map(|line| line.split_once(": drv diff ")).unwrap().1;
    assert_eq!(fields(&s.drv(format!("diff {command} --json")).ok().json()["files"], &["path"]), ["noise"]);
}

#[test]
fn a_reproducible_build_passes_even_when_varied() {
    let s = Space::new();
    s.recipe(build("a", "touch b a c; find . | sort > $out/list", ""));
    s.drv("realise a --check").ok();
    s.drv("realise a --check --vary").ok();
}

#[test]
fn a_build_is_compared_even_if_a_collected_input_comes_back_different() {
    let (s, noise) = (Space::new(), "head -c 4096 /dev/urandom > $out/noise");
    s.recipe(build("below", noise, "") + &build("a", noise, "inputs = { below = 'below' }"));
    s.drv("realise a").ok();
    s.drv("gc").ok();
    s.drv("realise a --check").fails().says("building below").says("`a` is not reproducible");
}

#[test]
fn a_date_is_pointed_at() {
    let checked = check(&Space::new(), &[], "date '+built at %T.%N' > $out/stamp", "");
    checked.says("likely cause: a date").says("$SOURCE_DATE_EPOCH");
}

#[test]
fn varying_shows_the_job_count_and_the_order_of_directories() {
    let s = Space::new();
    let script =
        "mkdir d; touch d/a d/b d/c; find d > $out/list; tar cf $out/all.tar --mtime=@0 d; echo $jobs > $out/jobs";
    let checked = check(&s, &["tar"], script, "--vary");
    checked.says("differ in 3 files").says("changed jobs").says("the same words in another order");
    checked.says("likely cause: the order of its members");
    s.drv("realise a --check").ok();
}

#[test]
fn the_usual_causes_are_told_from_real_tools_files() {
    let s = Space::new();
    sh(
        s.dir(),
        r#"echo 'int main(void) { return 0; }' | cc -xc -c - -o a.o; echo 'int b;' | cc -xc -c - -o b.o
           make() {
             mkdir $1; touch -d "$2" a.o
             cc a.o -Wl,--build-id=uuid -o $1/build-id
             echo "const char *at = \"$2\"; int main(void) { return 0; }" | cc -xc - -Wl,--build-id -o $1/date
             echo "int main(void) { return $4; }" | cc -xc - -Wl,--build-id -o $1/edited
             gzip -c a.o > $1/gzip; ar rcU $1/headers a.o; ar rcD $1/members $3
           }
           make old '2020-01-01 10:00:00' 'a.o b.o' 1; make new '2020-01-01 10:00:07' 'b.o a.o' 2"#,
    );
    s.recipe("[source.old]\npath = '../old'\n[source.new]\npath = '../new'");
    s.drv("realise old new --no-link").ok();
    assert_eq!(
        fields(&s.drv("diff old new --json").ok().json()["files"], &["path", "suspect"]),
        ["build-id build-id", "date date", "edited -", "gzip date", "headers member-headers", "members member-order"]
    );
}
