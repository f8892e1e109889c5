//! A `sources` export is all that a machine with no network needs.

use super::*;

#[test]
fn downloads_and_commits_realise_offline_from_their_export() {
    let s = Space::new();
    let script = "mkdir served repo; echo 1 > one; tar -czf served/a.tgz one; cd repo; echo 2 > two
        export GIT_CONFIG_GLOBAL=/dev/null; git init -q; git add two
        git -c user.name=A -c user.email=a@example.org commit -qm x; git rev-parse HEAD";
    let (rev, server) = (sh(s.dir(), script), Server::files(s.path("served")));
    let pin = sha256(std::fs::read(s.path("served/a.tgz")).unwrap());
    let recipe = format!(
        "[source.a]\nurls = ['{}']\nsha256 = '{pin}'\n[source.b]\ngit = 'file://{}'\nrev = '{}'\n\
         [build.c]\ntemplate = 'sh'\ninputs = {{ a = 'a', b = 'b' }}\nscript = 'cat $a/one $b/two > $out/both'",
        server.url("a.tgz"),
        s.path("repo").display(),
        rev.trim()
    );
    s.recipe(&recipe);
    s.drv("export c --format sources -o first").ok();
    assert!(!sh(s.store(), "ls objects").contains("-c\n"), "it was built");
    s.drv("export c --format sources -o second --store other").ok();
    assert_eq!(described(s.path("first")), described(s.path("second")));
    let expected = s.drv("realise c").ok().path();
    sh(s.dir(), "rm -rf served repo");

    let (away, asked) = (Space::new(), server.requests().len());
    away.recipe(&recipe);
    away.drv("realise c --offline").fails();
    let path = away.drv("realise c --offline --mirror").arg(s.path("first")).ok().path();
    assert_eq!((path.file_name(), server.requests().len()), (expected.file_name(), asked));
    assert_eq!(away.read("result/both"), "1\n2\n");
}

#[test]
#[ignore = "needs Debian's archive and pyspdxtools"]
fn the_thunk_builds_offline_from_its_sources_and_has_a_valid_bill_of_materials() {
    let (s, away) = (Space::real(), Space::new());
    let expected = s.drv("realise rocm-thunk --no-link").ok().path();
    s.drv("export rocm-thunk --format sources -o sources").ok();
    let path = away.drv("realise rocm-thunk --offline --mirror").arg(s.path("sources")).ok().path();
    assert_eq!(path.file_name(), expected.file_name());

    for space in [&s, &away] {
        space.drv("export rocm-thunk --offline -o thunk.spdx.json").ok();
    }
    let bill = s.read("thunk.spdx.json");
    assert!(bill == away.read("thunk.spdx.json"));
    assert!(bill.contains("pkg:deb/debian/libc6-dev@") && bill.contains("pkg:deb/debian/libdrm@"));
    sh(s.dir(), "pyspdxtools -i thunk.spdx.json");
}
