//! Tests of keys, and of which records are trusted.

use std::os::unix::fs::PermissionsExt;

use super::*;

/// `lib` differs each time that it is built, and `app` tells which one it was built with.
const UNSTABLE: &str = r#"
[build.lib]
template = "sh"
script = "head -c 16 /dev/urandom > $out/lib"

[build.app]
template = "sh"
runtime = ["lib"]
script = "cat $prefix/lib > $out/seen"
"#;

#[test]
fn a_key_is_private_and_never_overwritten() {
    let alice = Member::new("alice");
    assert_eq!(alice.path("key").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let secret = alice.read("key");
    alice.drv("key generate other --out key").fails().says("never overwritten");
    alice.drv("key generate 'a b' --out other").exits(2).says("cannot name a key");
    assert!(alice.read("key") == secret && !alice.path("other").exists());
    assert_eq!(alice.drv("key public key --json").ok().json()["public_key"], alice.key);
}

#[test]
fn the_secret_may_come_from_the_environment_or_the_settings_and_is_never_shown() {
    let alice = Member::new("alice");
    let secret = alice.read("key");
    let push = || alice.drv("push app --to ./cache");
    push().env("DRV_SECRET_KEY", "").exits(2).says("drv key generate");
    push().env("DRV_SECRET_KEY", &alice.key).fails().says("but a public one");
    let body = secret.trim().rsplit(':').next().unwrap();
    for output in [
        push().env("DRV_SECRET_KEY", &secret[1..]).fails(),
        push().arg("--key").arg(&secret).fails(),
        alice.drv("cache add --trust").arg(&secret).exits(2),
    ] {
        assert!(!output.stderr.contains(body));
    }
    push().env("DRV_SECRET_KEY", format!(" {}\r\n", secret.trim())).ok();
    pull(&alice.reader(), "app");
    alice.write("home/.config/drv/config.toml", format!("key = {:?}", alice.path("key")));
    assert_eq!(alice.drv("key public").ok().stdout.trim(), alice.key);
}

#[test]
fn a_refusal_names_the_keys_seen_and_trusted() {
    let alice = Member::new("alice");
    let carol = Member::new("carol");
    alice.push("app");
    let refused = miss(&carol.reader_of(&alice.cache()), "");
    assert_eq!(warnings(refused.says(&alice.key).says(&carol.key)), 1);
    assert!(refused.names("substituted").is_empty());
    miss(&carol, &format!("--cache {}", alice.cache())).says("trusted:   none");
}

#[test]
fn a_key_with_a_trusted_name_is_not_trusted() {
    let alice = Member::new("alice");
    let impostor = Member::new("alice");
    impostor.push("app");
    miss(&alice.reader_of(&impostor.cache()), "");
}

#[test]
fn a_recipe_cannot_add_a_trusted_key() {
    let alice = Member::new("alice");
    let bob = Space::new();
    alice.push("app");
    let settings = format!("caches = [{:?}]\ntrust = [{:?}]\n", alice.cache(), alice.key);
    bob.recipe(format!("{settings}{RECIPE}"));
    realise(&bob, "app").fails();
    bob.recipe(RECIPE);
    bob.write("config.toml", settings);
    miss(&bob, &format!("--cache {}", alice.cache()));
}

#[test]
fn a_record_counts_only_while_its_signer_is_trusted() {
    let alice = Member::new("alice");
    alice.push("app");
    let bob = alice.reader();
    pull(&bob, "app");
    bob.drv(format!("cache remove {}", alice.cache())).ok();
    pull(&bob, "app");
    bob.drv("cache remove alice").ok();
    miss(&bob, "");
}

#[test]
fn a_second_key_adds_its_signature_and_uploads_no_data() {
    let alice = Member::new("alice");
    let carol = Member::new("carol");
    alice.push("app");
    let packs =
        || Vec::from_iter(alice.cached("packs").into_iter().map(|it| (it.metadata().unwrap().modified().unwrap(), it)));
    let before = packs();
    // Each record has a claim beside it.
    let records = alice.cached("records").len() / 2;
    let pushed = carol.push_to(&alice.cache(), "app").ok().json();
    assert_eq!(pushed, serde_json::json!({ "objects": 0, "records": records, "bytes": 0 }));
    assert_eq!(packs(), before);
    pull(&carol.reader_of(&alice.cache()), "app");
    pull(&alice.reader(), "app");
}

#[test]
fn a_push_passes_signatures_on_and_signs_only_what_was_built_here() {
    let alice = Member::new("alice");
    let carol = Member::new("carol");
    alice.push("app");
    carol.push(&format!("app --cache {} --trust {}", alice.cache(), alice.key));
    pull(&alice.reader_of(&carol.cache()), "app");
    miss(&carol.reader(), "");
}

#[test]
fn two_outputs_of_one_derivation_both_stay_and_are_never_mixed() {
    let alice = Member::with("alice", UNSTABLE);
    let carol = Member::with("carol", UNSTABLE);
    alice.push("lib");
    carol.push_to(&alice.cache(), "app").ok();
    let is_of_one_build = |reader: &Space| {
        reader.drv("realise app").ok();
        fs::read(reader.path("result/lib")).unwrap() == fs::read(reader.path("result/seen")).unwrap()
    };
    for (first, second) in [(&alice, &carol), (&carol, &alice)] {
        let reader = first.reader_of(&alice.cache());
        assert_eq!(hash_name(&pull(&reader, "lib")), first.hash_name("lib"));
        reader.drv(format!("cache add --trust {}", second.key)).ok();
        assert!(is_of_one_build(&reader));
        let of_both = first.reader_of(&alice.cache());
        of_both.drv(format!("cache add --trust {}", second.key)).ok();
        assert!(is_of_one_build(&of_both));
    }
    assert_ne!(alice.hash_name("lib"), carol.hash_name("lib"));
}
