//! The search over the causes that `drv diff` lists.

use super::*;

fn patch(file: &str, old: &str, new: &str) -> String {
    format!("--- a/{file}\n+++ b/{file}\n@@ -1 +1 @@\n-{old}\n+{new}\n")
}

/// Makes two ends that differ in one way of each kind. The ways in `guilty` put their share of `broken` into `app`.
fn many_changes(guilty: &[(&str, &str)]) -> Space {
    let s = Space::new();
    let word = |way: &str, end: usize| match guilty.iter().find(|(name, _)| *name == way) {
        Some((_, share)) if end == 1 => (*share).to_owned(),
        _ => format!("v{end}"),
    };
    for (end, dir) in ["old", "new"].into_iter().enumerate() {
        s.write(format!("{dir}/src/one"), word("file", end) + "\n");
        s.write(format!("{dir}/src/deep/t[w]o"), word("other file", end) + "\n");
        s.write(format!("{dir}/base/patched"), "as it was\n");
        s.write(format!("{dir}/added.patch"), patch("patched", "as it was", &word("patch", end)));
        s.write(format!("www/{end}"), word("pin", end));
    }
    ends(&s, |end| {
        format!(
            "[params]\nparameter = '{}'\n[fetch.pin]\nurls = 'file://{}/www/{end}'\nsha256 = '{}'\n\
             [source.base]\npath = 'base'\npatches = [{}]\n\
             [build.extra]\ntemplate = 'sh'\nscript = 'echo {} > $out/extra'\n\
             [build.app]\ntemplate = 'sh'\nparams = ['parameter']\nenv.variable = '{}'\ndeps = [{}]\n\
             inputs = {{ src = './src', pin = 'pin', base = 'base' }}\n\
             script = \"{{ echo $parameter $variable {}; cat $pin $base/* $src/one $src/deep/* $prefix/extra || :; }} | \
             sed 's/v[01]//g; s/as it was//' | tr -d '[:space:]' > $out/all\"\n{TEST}",
            word("parameter", end),
            s.dir().display(),
            sha256(word("pin", end)),
            ["", "'./added.patch'"][end],
            word("dependency", end),
            word("variable", end),
            ["", "'extra'"][end],
            word("script", end),
        )
    });
    s
}

#[test]
fn each_kind_of_change_is_found_among_the_others() {
    for (way, expected) in [
        ("pin", "pin pin"),
        ("patch", "patch added.patch"),
        ("parameter", "parameter parameter"),
        ("variable", "env variable"),
        ("script", "script"),
        ("dependency", "input deps"),
        ("file", "src/one"),
        ("other file", "src/deep/t[w]o"),
    ] {
        let s = many_changes(&[(way, "broken")]);
        let found = bisect(&s, if way.len() % 2 == 0 { COMMAND } else { "" }).ok().json();
        assert!(matches!(&causes(&found)[..], [only] if only.ends_with(expected)), "{way}: {found:#}");
        assert!(found["commit"].is_null() && found["steps"].as_u64().unwrap() <= 6, "{found:#}");
    }
}

#[test]
fn two_changes_that_break_it_only_together_are_both_named() {
    let s = many_changes(&[("parameter", "bro"), ("patch", "ken")]);
    assert_eq!(causes(&bisect(&s, "").ok().json()), ["parameter parameter", "patch added.patch"]);
    let text = s.drv("bisect app --good old --bad new").ok().stdout;
    assert!(text.starts_with("It takes these 2 changes together:"), "{text}");
}

#[test]
fn a_pin_that_needs_its_rebased_patch_is_not_blamed_for_failing_without_it() {
    let s = Space::new();
    let revs = git(&s, "new r; echo one > f; save; echo two > f; save");
    for (dir, line) in [("old", "one"), ("new", "two")] {
        s.write(format!("{dir}/p.patch"), patch("f", line, "patched"));
    }
    ends(&s, |end| {
        format!(
            "[source.src]\ngit = 'r'\nrev = '{}'\npatches = ['./p.patch']\n\
             [build.app]\ntemplate = 'sh'\ninputs.src = 'src'\nscript = 'echo {} > $out/f'\n{TEST}",
            revs.lines().nth(end).unwrap(),
            ["fine", "broken"][end]
        )
    });
    for judge in ["", COMMAND] {
        assert_eq!(causes(&bisect(&s, judge).ok().json()), ["script"]);
    }
}

#[test]
fn wrong_ends_and_failed_downloads_are_no_verdicts() {
    let s = many_changes(&[("script", "broken")]);
    s.drv("bisect app --good new --bad old").fails().says("the good end is not good: `app-works` failed");
    bisect(&s, "-- true").fails().says("the bad end is not bad");
    s.drv("bisect app --good old --bad old").fails().says("same derivation");
    s.drv("bisect app --good nothing --bad new").fails().says("`nothing` is not");
    bisect(&s, "-- sh -c 'kill -SEGV $$'").fails().says("status 139");

    let s = many_changes(&[("script", "broken")]);
    sh(s.dir(), "mv www/1 hidden");
    bisect(&s, "").fails().says("`pin` failed for a reason that is no verdict");
    sh(s.dir(), "mv hidden www/1");
    assert_eq!(causes(&bisect(&s, "").ok().says("going on from the 1 verdicts").json()), ["script"]);
}

#[test]
fn the_ends_may_be_git_revisions_or_results() {
    let s = many_changes(&[("file", "broken")]);
    git(
        &s,
        "git init -q; for end in old new; do rm -r derivations; cp -r $end derivations; git add derivations; git commit -qm x; done",
    );
    let found = s.drv("bisect app --good HEAD~ --bad HEAD --json").within(s.path("www")).ok().json();
    assert_eq!(causes(&found), ["file derivations/src/one"]);
    assert_eq!(git(&s, "git status --porcelain derivations"), "");

    s.drv("realise app -f old -o result-old").ok();
    s.drv("realise app").ok();
    for bad in ["result", "."] {
        let found = s.drv(format!("bisect app --good result-old --bad {bad} --json {COMMAND}")).ok().json();
        assert!(causes(&found)[0].ends_with("/one"), "{found:#}");
    }
}
