//! One user builds, and the others download.

use std::os::unix::process::CommandExt;
use std::process::Stdio;

use super::servers::*;
use super::*;

#[test]
fn a_reader_gets_the_closure_and_nothing_that_only_the_build_needed() {
    let alice = Member::new("alice");
    assert_eq!(alice.push("app")["objects"], 2);
    let bob = alice.reader();
    let pulled = pull(&bob, "app");
    assert_eq!(hash_name(&pulled), alice.hash_name("app"));
    assert_eq!(pulled.names("substituted"), ["app", "lib"]);
    assert_eq!((stored(&bob), warnings(&pulled)), (vec!["app".into(), "lib".into()], 0));
    bob.drv("realise app").ok();
    sh(bob.dir(), "cd result; test -x bin/app -a ! -x copy -a -d empty -a -f nothing; seq 100000 | cmp - lib/link");
    bob.drv("verify").ok();
}

#[test]
fn a_hash_name_needs_no_recipe_and_no_key() {
    let alice = Member::new("alice");
    let bob = Space::new();
    alice.push("app");
    let name = alice.hash_name("app");
    assert_eq!(hash_name(&bob.drv(format!("realise {name} --cache {}", alice.cache())).ok()), name);
    assert_eq!(bob.read("result/bin/app"), "one\n");
    assert!(bob.path("result/lib/numbers").exists());
}

#[test]
fn a_dry_run_tells_downloads_with_their_sizes_from_builds() {
    let alice = Member::new("alice");
    alice.push("lib");
    let bob = alice.reader();
    let plan = bob.drv("realise app --dry-run").ok().stdout;
    assert!(plan.lines().any(|line| line.starts_with("would substitute lib (") && line.ends_with(" KiB)")), "{plan}");
    assert!(plan.contains("build app") && stored(&bob).is_empty(), "{plan}");
}

#[test]
fn realise_pushes_each_result_while_the_rest_builds() {
    let recipe = format!("{RECIPE}\n[build.last]\ntemplate = 'sh'\ndeps = ['app']\nscript = 'sleep 1000'");
    let alice = Member::with("alice", &recipe);
    let mut command = alice.drv(format!("realise last --push {} --key key", alice.cache())).command();
    let mut run = Daemon(command.process_group(0).stderr(Stdio::null()).spawn().unwrap());
    let bob = alice.reader();
    wait_until(|| alice.cached("objects").len() >= 3 && !would_build(&bob));
    assert!(run.0.try_wait().unwrap().is_none());
    drop(run);
    pull(&bob, "app");
}

#[test]
fn what_a_failed_run_has_pushed_needs_no_toolchain_or_source() {
    let upstream = Space::new();
    let notes = format!(
        "[fetch.notes]\nurls = ['file://{}']\nsha256 = '{}'",
        upstream.write("notes", "").display(),
        sha256("")
    );
    let recipe = RECIPE.replace("deps = [", "inputs = { notes = 'notes' }\ndeps = [");
    let alice = Member::with(
        "alice",
        &format!("{recipe}{notes}\n[build.last]\ntemplate = 'sh'\ndeps = ['app']\nscript = 'false'"),
    );
    realise(&alice, "tool").ok();
    alice.drv(format!("realise last --push {} --key key", alice.cache())).fails();
    drop(upstream);
    let bob = alice.reader();
    pull(&bob, "app");
    assert_eq!(stored(&bob), ["app", "lib"]);
}

#[test]
fn realise_pushes_what_was_there_already() {
    let alice = Member::new("alice");
    let name = alice.hash_name("app");
    alice.drv(format!("realise app --push {} --key key", alice.cache())).ok();
    assert_eq!(hash_name(&pull(&alice.reader(), "app")), name);
}

#[test]
fn caches_are_tried_in_order_and_a_closure_may_span_them() {
    let alice = Member::new("alice");
    alice.push_to("./first", "lib").ok();
    alice.push("app");
    let first = Server::files(alice.path("first"));
    let second = Server::files(alice.path("cache"));
    let bob = alice.reader_of(&first.url(""));
    bob.drv(format!("cache add {}", second.url(""))).ok();
    let packs = |server: &Server| server.requests().iter().filter(|it| it.path.contains("/packs/")).count();
    pull(&bob, "lib");
    assert!(packs(&first) > 0 && packs(&second) == 0);
    pull(&bob, "app");
    assert!(packs(&second) > 0);
}

#[test]
fn offline_reads_directories_and_asks_no_server() {
    let alice = Member::new("alice");
    alice.push("app");
    let server = Server::files(alice.path("cache"));
    pull(&alice.reader_of(&server.url("")), &format!("app --offline --cache {}", alice.cache()));
    assert!(server.requests().is_empty());
}

#[test]
fn a_pinned_download_outlives_its_upstream() {
    let upstream = Space::new();
    let file = upstream.write("notes", "text");
    let pin = sha256("text");
    let recipe = format!(
        "[params]\nword = 'one'\n[fetch.notes]\nurls = ['file://{}']\nsha256 = '{pin}'\n\
         [build.app]\ntemplate = 'sh'\nparams = ['word']\ninputs = {{ notes = 'notes' }}\n\
         script = 'echo $word $(cat $notes) > $out/x'",
        file.display()
    );
    let alice = Member::with("alice", &recipe);
    alice.push("app");
    fs::remove_file(file).unwrap();
    realise(&alice.reader(), "app --set word=two").fails();
    assert_eq!(alice.push("app --downloads")["objects"], 1);
    let bob = alice.reader();
    assert_eq!(fs::read_to_string(miss(&bob, "--set word=two").path().join("x")).unwrap(), "two text\n");
}

#[test]
fn build_inputs_let_a_reader_build_one_step_alone() {
    let alice = Member::new("alice");
    alice.push("app --build-inputs");
    let mut built = miss(&alice.reader(), "--set word=two").built();
    built.retain(|name| name != "host");
    assert_eq!(built, ["app"]);
}

#[test]
fn a_reader_of_a_server_that_knows_no_ranges_gets_the_same() {
    let alice = Member::new("alice");
    alice.push("app");
    let server = Server::files(alice.dir());
    assert_eq!(hash_name(&pull(&alice.reader_of(&server.url("cache/")), "app")), alice.hash_name("app"));
}

#[test]
fn a_directory_may_have_spaces_and_accents_and_another_user_may_read_it() {
    let alice = Member::new("alice");
    let bob = Space::new().unprivileged();
    let dir = alice.path("café du coin");
    alice.push_to(&format!("file://{}", dir.display()), "app").ok();
    bob.drv(format!("realise {} --cache", alice.hash_name("app"))).arg(dir).ok();
}

#[test]
fn thirty_two_readers_and_four_pushers_share_one_server() {
    let recipe = RECIPE.replace("chmod +x", "(echo $word; seq 300000) > $out/data; chmod +x");
    let alice = Member::with("alice", &recipe);
    let server = Serve::writable(&alice, "");
    let push = |member: &Member, word| {
        member.push_to(&server.url, &format!("app --set word={word}")).env("DRV_PUSH_TOKEN", TOKEN)
    };
    push(&alice, "one").ok();
    let words = ["a", "b", "c", "d"];
    let pushers = words.map(|word| Member::with(word, &recipe));
    let names: Vec<_> =
        pushers.iter().zip(words).map(|(it, word)| it.hash_name(&format!("app --set word={word}"))).collect();
    let readers: Vec<_> = (0..32).map(|_| alice.reader_of(&server.url)).collect();

    let pushes: Vec<_> = pushers.iter().zip(words).map(|(pusher, word)| push(pusher, word).spawn()).collect();
    let pulls: Vec<_> = readers.iter().map(|reader| realise(reader, "app").spawn()).collect();
    let outputs: Vec<_> = pushes.into_iter().chain(pulls).map(Output::of).collect();
    assert!(outputs.iter().all(|output| output.status.success() && warnings(output) == 0), "{outputs:#?}");
    let name = alice.hash_name("app");
    assert!(outputs[4..].iter().all(|output| output.built().is_empty() && hash_name(output) == name));
    for ((pusher, word), name) in pushers.iter().zip(words).zip(names) {
        assert_eq!(hash_name(&pull(&pusher.reader_of(&server.url), &format!("app --set word={word}"))), name);
    }
    alice.drv(format!("cache verify {}", server.url)).ok();
}
