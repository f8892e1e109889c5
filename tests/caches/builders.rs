//! Several builders must agree: `--require-signatures`, `--check --push`, `cache compare` and `--no-build`.

use super::servers::*;
use super::*;

const UNSTEADY: &str = r#"
[build.lib]
template = "sh"
script = "echo same > $out/steady; cat /proc/sys/kernel/random/uuid > $out/unsteady"

[build.app]
template = "sh"
deps = ["lib"]
script = "echo app > $out/app"
"#;

const TESTED: &str = "[test.app-runs]\nof = 'app'\ntemplate = 'sh'\nscript = 'test -x $prefix/bin/app'\n";

const CACHED: &str = r#"
[params]
word = "one"

[build.app]
template = "sh"
params = ["word"]
script = "env -u word /drv/cached cp /bin/true $out/true; echo $word > $out/word"
"#;

fn team(recipe: &str) -> [Member; 2] {
    ["alice", "bob"].map(|name| Member::with(name, recipe))
}

/// Returns a user with an empty store, and the flags with which they require these members to agree.
fn sceptic(members: &[&Member]) -> (Space, String) {
    let reader = Space::new();
    reader.recipe(&members[0].recipe);
    let keys: String = members.iter().map(|member| format!(" --trust {}", member.key)).collect();
    (reader, format!("--cache {} --require-signatures 2{keys}", members[0].cache()))
}

#[track_caller]
fn is_refused(members: &[&Member], arguments: &str) -> Output {
    let (reader, flags) = sceptic(members);
    let output = realise(&reader, &format!("{arguments} --no-build {flags}")).fails();
    output.says("would be built");
    output
}

#[track_caller]
fn is_accepted(members: &[&Member], arguments: &str) {
    let (reader, flags) = sceptic(members);
    assert_eq!(warnings(&pull(&reader, &format!("{arguments} --no-build {flags}"))), 0);
}

#[test]
fn one_builder_is_refused_and_two_are_accepted() {
    let [alice, bob] = team(RECIPE);
    alice.push("app");
    is_refused(&[&alice, &bob], "app").says("only 1 of the 2 required builders").says("--check --push");
    bob.push_to(&alice.cache(), "app").ok();
    is_accepted(&[&alice, &bob], "app");

    // The store keeps what it learnt, and the rule holds for that too.
    let (reader, flags) = sceptic(&[&alice, &bob]);
    pull(&reader, &format!("app {flags}"));
    let keys = format!("--trust {} --trust {}", alice.key, bob.key);
    pull(&reader, &format!("app --require-signatures 2 {keys}"));
    realise(&reader, &format!("app --no-build {keys}")).env("DRV_REQUIRE_SIGNATURES", "3").fails();
    reader.write("home/.config/drv/config.toml", "require_signatures = 2");
    realise(&reader, &format!("app --no-build --trust {}", alice.key)).fails();
    realise(&reader, "app --require-signatures 0").exits(2);
}

#[test]
fn one_key_under_two_names_is_one_builder() {
    let [alice, mut twin] = team(RECIPE);
    twin.write("key", alice.read("key").replace(":alice:", ":twin:"));
    twin.key = alice.key.replace("alice:", "twin:");
    alice.push("app");
    twin.push_to(&alice.cache(), "app").ok();
    is_refused(&[&alice, &twin], "app").says("you trust only 1 different key");
}

#[test]
fn two_keys_on_different_objects_are_refused_and_compare_names_the_file() {
    let [alice, bob] = team(UNSTEADY);
    alice.push("app lib");
    bob.push("app lib");
    let compare = |flags| alice.drv(format!("cache compare ./cache {} app {flags}", bob.cache())).fails();
    let text = compare("").stdout;
    assert!(text.contains("lib: its signers disagree") && text.contains("changed unsteady"), "{text}");
    assert!(
        text.contains("built by alice") && text.contains("built by bob") && !text.contains("changed steady"),
        "{text}"
    );
    let report = compare("--json").json();
    assert_eq!(report["disagreements"], 1);
    assert_eq!(report["builds"][0]["results"][1]["difference"]["files"][0]["path"], "unsteady");
    assert_eq!(
        [&report["builds"][1]["name"], &report["builds"][1]["results"][1]["inputs"]],
        [&"app".into(), &serde_json::json!(1)]
    );

    bob.push_to(&alice.cache(), "app lib").ok();
    is_refused(&[&alice, &bob], "lib").says("drv cache compare");
}

#[test]
fn compare_finds_no_dispute_among_equal_builders_and_fails_on_a_cache_that_is_not_there() {
    let [alice, bob] = team(RECIPE);
    alice.push("app");
    let summary = || alice.drv("cache compare ./cache app").ok().stdout.lines().last().unwrap().to_owned();
    assert_eq!(summary(), "0 agreed by two builders or more, 0 in dispute, 3 with fewer builders");
    bob.push_to(&alice.cache(), "app").ok();
    assert_eq!(summary(), "3 agreed by two builders or more, 0 in dispute, 0 with fewer builders");
    alice.drv("cache compare ./cache ./typo app").fails().says("typo");
    alice.drv("cache compare app").exits(2);
}

#[test]
fn pulling_and_pushing_again_makes_no_builder_and_a_check_does() {
    let [alice, bob] = team(RECIPE);
    alice.push("app");
    let through_alice = format!("app --cache {0} --trust {1}", alice.cache(), alice.key);
    bob.push_to(&alice.cache(), &through_alice).ok();
    is_refused(&[&alice, &bob], "app");
    realise(&bob, &format!("{through_alice} --check --push {} --key key", alice.cache())).ok();
    is_accepted(&[&alice, &bob], "app");
}

#[test]
fn a_check_that_differs_signs_nothing_of_that_build() {
    let [alice, bob] = team(UNSTEADY);
    alice.push("lib");
    let check = format!("lib --cache {0} --trust {1} --check --push {0} --key key", alice.cache(), alice.key);
    realise(&bob, &check).fails().says("not reproducible");
    is_refused(&[&alice, &bob], "lib");
}

#[test]
fn the_rule_holds_for_the_passes_of_tests() {
    let [alice, bob] = team(&format!("{RECIPE}{TESTED}"));
    let test = |member: &Member| member.drv(format!("test app --key key --push {}", alice.cache())).ok();
    let cached = || {
        let (reader, flags) = sceptic(&[&alice, &bob]);
        reader.drv(format!("test app --json {flags}")).ok().names("cached")
    };
    test(&alice);
    bob.push_to(&alice.cache(), "app").ok();
    assert_eq!(cached(), [""; 0]);
    test(&bob);
    assert_eq!(cached(), ["app-runs"]);
}

#[test]
fn the_rule_holds_for_commands_and_a_build_that_replays_anothers_is_no_witness() {
    let [alice, bob] = team(CACHED);
    let replayed = |output: Output| output.json()["commands"]["app"]["replayed"].as_u64().unwrap();
    let replayed_by_a_sceptic = || {
        let (reader, flags) = sceptic(&[&alice, &bob]);
        reader.recipe(CACHED.replace("echo $word", "echo edited"));
        replayed(realise(&reader, &format!("app {flags}")).ok())
    };
    alice.push("app --commands");
    assert_eq!(replayed_by_a_sceptic(), 0);

    // Bob takes only Alice's commands, since his script differs.
    let edited = CACHED.replace("; echo", ";  echo");
    bob.recipe(&edited);
    let push = format!("app --cache {0} --trust {1} --push {0} --key key --commands", alice.cache(), alice.key);
    assert_eq!(replayed(realise(&bob, &push).ok()), 1);
    assert_eq!(replayed_by_a_sceptic(), 0);
    let alice = Member { recipe: edited, ..alice };
    alice.recipe(&alice.recipe);
    alice.push("app");
    is_refused(&[&alice, &bob], "app");
    assert!(alice.drv("cache compare ./cache app").ok().stdout.contains("built by alice; passed on by bob"));
    realise(&bob, &format!("{push} --check")).ok();
    is_accepted(&[&alice, &bob], "app");
}

#[test]
fn the_commands_that_two_builders_recorded_alike_are_replayed() {
    let [alice, bob] = team(CACHED);
    alice.push("app --commands");
    bob.push_to(&alice.cache(), "app --commands").ok();
    let (reader, flags) = sceptic(&[&alice, &bob]);
    reader.recipe(CACHED.replace("echo $word", "echo edited"));
    assert_eq!(realise(&reader, &format!("app {flags}")).ok().json()["commands"]["app"]["replayed"], 1);
}

#[test]
fn no_build_names_the_builds_and_fetches_nothing_for_them() {
    let alice = Member::new("alice");
    alice.push("app");
    let bob = alice.reader();
    realise(&bob, "app --no-build --set word=two").fails().says("`tool`, `app` would be built").says("`drv why app");
    assert_eq!(stored(&bob), [""; 0]);
    pull(&bob, "app --no-build");

    // A step that is no build may run, and the build above it is then found.
    bob.recipe(format!("{RECIPE}[merge.all]\nfrom = ['app']"));
    assert_eq!(realise(&bob, "all --no-build").ok().built(), ["all"]);
    let stranger = Space::new();
    stranger.recipe(RECIPE);
    realise(&stranger, "app --no-build").fails().says("`tool`").says("`lib`").says("and perhaps `app`");
    realise(&stranger, "app --no-build --check").exits(2);
}

#[test]
#[ignore = "builds all of `rocm` again, and needs SeaweedFS"]
fn slow_two_independent_builders_of_rocm_are_accepted_over_s3_and_http() {
    let alice = Member::in_space("alice", Space::real());
    let bob = Member::in_space("bob", Space::new().unprivileged());
    let server = Serve::writable(&alice, "");
    let s3 = S3::start();
    let read = |url: &str| {
        let reader = Space::new();
        S3::log_in(&reader, "guest");
        let flags = format!("--cache '{url}' --require-signatures 2 --trust {} --trust {}", alice.key, bob.key);
        Output::of(realise(&reader, &format!("rocm --no-build {flags}")).spawn())
    };
    for url in [&server.url, &s3.url("")] {
        for (member, is_enough) in [(&alice, false), (&bob, true)] {
            S3::log_in(member, "ci");
            member.push_to(url, "rocm").env("DRV_PUSH_TOKEN", TOKEN).ok();
            let output = read(url);
            assert_eq!(output.status.success(), is_enough, "{url}: {}", output.stderr);
            assert!(!is_enough || output.built().is_empty());
        }
        let compared = alice.drv(format!("cache compare '{url}' rocm")).ok().stdout;
        assert!(
            compared.ends_with("11 agreed by two builders or more, 0 in dispute, 0 with fewer builders\n"),
            "{compared}"
        );
    }
}
