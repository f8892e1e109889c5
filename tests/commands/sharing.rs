//! Entries travel through a team's cache, signed.

use super::*;

fn script(commands: usize) -> String {
    format!("for n in $(seq {commands}); do /drv/cached cp /bin/true $out/$n; done; /drv/cached cp $src/file $out")
}

/// Makes a key, and returns its public half.
fn make_key(project: &Project) -> String {
    project.space.drv("key generate team --out key").ok().stdout.trim().into()
}

#[test]
fn a_colleague_replays_signed_entries_in_a_number_of_requests_that_does_not_grow() {
    let requests_for = |commands: usize| {
        let author = Project::new(&script(commands));
        let key = make_key(&author);
        author.realise("--push ./cache --key key --commands").ok();
        let server = Server::files(author.space.path("cache"));

        let colleague = Project::new(&script(commands));
        colleague.change("echo two > file");
        let output = colleague.realise(&format!("--cache {} --trust {key}", server.url(""))).ok();
        assert_eq!(counts(&output, "a"), [commands as u64, 1, 0], "{}", output.stderr);
        colleague.space.drv("realise a --check").ok();
        server.requests().len()
    };
    assert_eq!(requests_for(3), requests_for(40));
}

#[test]
fn entries_count_only_while_their_signer_is_trusted_and_are_sent_only_when_asked_for() {
    let author = Project::new(&script(2));
    let key = make_key(&author);
    author.build();
    let cache = format!("--cache {:?}", author.space.path("cache"));
    let colleague = Project::new(&script(2));
    colleague.builds.set(100);
    let build = |flags: &str| {
        let counts = counts(&colleague.realise(flags).ok(), "a");
        sh(colleague.space.store(), "rm -rf commands");
        counts
    };

    author.space.drv("push a --to ./cache --key key").ok();
    assert_eq!(build(&format!("{cache} --trust {key}")), [0, 3, 0]);
    author.space.drv("push a --to ./cache --key key --commands").ok();
    assert_eq!(build(&cache), [0, 3, 0]);
    assert_eq!(build(&format!("{cache} --trust {key}")), [3, 0, 0]);
    assert_eq!(build(&format!("--trust {key}")), [3, 0, 0]);
    assert_eq!(build(""), [0, 3, 0]);

    author.space.drv("cache gc ./cache").ok();
    author.space.drv("cache verify ./cache").ok();
    colleague.space.drv("gc").ok();
    assert_eq!(build(&format!("{cache} --trust {key}")), [3, 0, 0]);
    colleague.space.drv("gc").ok();
    sh(author.space.path("cache/v1/packs"), "for pack in *; do echo damaged > $pack; done");
    assert_eq!(build(&format!("{cache} --trust {key}")), [0, 3, 0]);
}
