//! `drv key withdraw`

use super::*;

const ON_TOP: &str = r#"
[build.mine]
template = "sh"
runtime = ["app"]
script = "echo mine > $out/mine"

[build.above]
template = "sh"
deps = ["mine"]
script = "echo above > $out/above"
"#;

#[test]
fn what_rests_on_the_key_alone_is_listed_and_forgotten_with_what_was_built_on_it() {
    let alice = Member::new("alice");
    let carol = Member::new("carol");
    alice.push("app");
    carol.push_to(&alice.cache(), "lib").ok();
    let bob = alice.reader();
    bob.drv(format!("cache add --trust {}", carol.key)).ok();
    bob.recipe(format!("{RECIPE}{ON_TOP}[build.apart]\ntemplate = 'sh'\ndeps = ['lib']\nscript = 'touch $out/apart'"));
    bob.drv("realise above apart").ok();

    let listed = bob.drv("key withdraw alice --dry-run --json").ok();
    assert_eq!(listed.names("signed"), ["app", "tool"]);
    assert_eq!(
        listed.names("built_on").iter().filter(|name| !name.ends_with("-prefix")).collect::<Vec<_>>(),
        ["above", "mine"]
    );
    assert_eq!(listed.names("roots"), [bob.path("result").display().to_string()]);
    assert_eq!(listed.names("unknown"), [""; 0]);
    pull(&bob, "above apart");

    let text = bob.drv("key withdraw alice").ok().says("forgot 2 records").says("realise them again").stdout.clone();
    assert!(text.contains("signed       app\n") && text.contains("built on it  mine\n"), "{text}");
    assert_eq!(bob.drv("cache list --json").ok().names("trust"), [carol.key.as_str()]);
    assert_eq!(realise(&bob, "above apart").ok().built(), ["above", "app", "mine", "tool"]);
    bob.drv("key withdraw alice").fails().says("no trusted key");
    assert_eq!(bob.drv(format!("key withdraw {} --json", alice.key)).ok().names("signed"), [""; 0]);
}

#[test]
fn a_build_that_replayed_the_keys_commands_is_forgotten() {
    let recipe = |word| {
        format!("[build.app]\ntemplate = 'sh'\nscript = '/drv/cached cp /bin/true $out; echo {word} > $out/word'")
    };
    let alice = Member::with("alice", &recipe("one"));
    alice.push("app --commands");
    let bob = alice.reader();
    bob.recipe(recipe("two"));
    bob.drv("realise host --cache ./none").env("DRV_TRUST", " ").ok();
    miss(&bob, "");
    let withdrawn = bob.drv("key withdraw alice --json").ok();
    assert_eq!([withdrawn.names("signed"), withdrawn.names("built_on")], [["app-commands"], ["app"]]);
    assert_eq!(miss(&bob, "").json()["commands"]["app"]["replayed"], 0);
}

#[test]
fn results_whose_inputs_were_not_noted_are_named() {
    let alice = Member::new("alice");
    alice.push("app");
    let bob = alice.reader();
    bob.recipe(format!("{RECIPE}{ON_TOP}"));
    realise(&bob, "mine").ok();
    fs::remove_file(bob.store().join("inputs")).unwrap();
    let withdrawn = bob.drv("key withdraw alice --json").env("DRV_TRUST", &alice.key).ok();
    assert!(
        withdrawn
            .says("did not note their inputs")
            .says("`DRV_TRUST` still has")
            .names("unknown")
            .contains(&"mine".into())
    );
}
