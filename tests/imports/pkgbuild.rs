//! PKGBUILDs, evaluated and built in the sandbox.

use std::os::unix::process::CommandExt;
use std::process::Command;

use serde_json::json;

use crate::support::*;

const PKGBUILD: &str = r#"
pkgname=greeter
pkgver=1.2
pkgrel=1
pkgdesc='Says "hello"'
arch=(x86_64)
url=SERVER
license=(MIT 'custom:Our terms')
depends=('words>=2' glibc)
makedepends=(rocm-cmake)
source=("$pkgname-$pkgver.tar.gz::$url/v${pkgver/./_}" 'local note.txt' "git+file://REPOSITORY#commit=COMMIT")
sha256sums=(HASH SKIP SKIP)
options=(!strip !debug)
_dir=$(basename "$url/$pkgname")-$pkgver

prepare() { sed -i s/Helo/Hello/ "$_dir/greet"; }
build() { cd "$_dir"; cat greet "$srcdir/local note.txt" ../repo/extra > built; }
check() { grep -q Hello "$_dir/built"; }
package() {
  install -Dm755 "$_dir/built" "$pkgdir/opt/rocm/bin/greet"
  ln -s greet "$pkgdir/opt/rocm/bin/hello"
  install -Dm644 "$_dir/greet" "$pkgdir/usr/share/licenses/$pkgname/LICENSE"
}
"#;

/// A space with the PKGBUILD above in `pkg`, and the server of its tarball.
fn greeter() -> (Space, Server) {
    let s = Space::new().unprivileged();
    s.recipe_with(&["install"], "build.words = { template = 'sh', script = 'touch $out/words' }");
    s.write("greeter-1.2/greet", "Helo\n");
    s.write("repo/extra", "from git\n");
    s.write("pkg/local note.txt", "beside\n");
    let git = "git -C repo -c safe.directory='*' -c user.name=a -c user.email=a@example.org";
    let commit = sh(
        s.dir(),
        &format!(
            "tar czf v1_2 greeter-1.2; {git} init -q; {git} add .; {git} commit -qm one; {git} rev-parse HEAD
            chown -R --reference=home repo"
        ),
    );
    let server = Server::files(s.dir());
    let text = PKGBUILD.replace("SERVER", server.url("").trim_end_matches('/')).replace("COMMIT", commit.trim());
    let text = text.replace("HASH", &sha256(std::fs::read(s.path("v1_2")).unwrap()));
    s.write("pkg/PKGBUILD", text.replace("REPOSITORY", s.path("repo").to_str().unwrap()));
    (s, server)
}

const IMPORT: &str = "import pkgbuild pkg/PKGBUILD --toolchain host -o derivations/package.toml";

/// Each file's and link's path, kind, mode and contents.
fn contents(dir: &std::path::Path) -> String {
    sh(dir, "find . ! -type d -printf '%p %y %l\n' | sort; find . -type f -perm -u+x; cat bin/greet share/*/*/*")
}

#[test]
fn a_package_builds_from_its_pins_with_its_dependencies_mapped() {
    let (s, server) = greeter();
    s.drv(IMPORT).ok().says("`glibc` of `depends`").says("`rocm-cmake` of `makedepends`");
    assert!(server.requests().is_empty());
    let shown = s.drv("show greeter --json").ok().json();
    assert_eq!([&shown["version"], &shown["description"]], [&json!("1.2"), &json!("Says \"hello\"")]);
    assert_eq!(shown["license"], "MIT AND LicenseRef-custom-Our-terms");

    let expected = "./bin/greet f \n./bin/hello l greet\n./share/licenses/greeter/LICENSE f \n./bin/greet\n\
                    Hello\nbeside\nfrom git\nHello\n";
    assert_eq!(contents(&s.drv("realise greeter").ok().path()), expected);
    assert!(s.path("result/words").exists());
}

#[test]
fn the_recipe_may_be_written_anywhere() {
    let (s, _server) = greeter();
    s.drv("import pkgbuild pkg --toolchain host -o 'new dir/below/r.toml'").ok();
    s.write("derivations/printed.toml", s.drv("import pkgbuild pkg --toolchain host").ok().stdout);
    assert_eq!(s.drv("realise greeter").ok().path(), s.drv("realise greeter -f 'new dir/below'").ok().path());
}

#[test]
#[ignore = "needs makepkg, pacman and bsdtar"]
fn drv_and_makepkg_agree() {
    let (s, _server) = greeter();
    s.drv(IMPORT).ok();
    let makepkg = |arguments: &[&str]| {
        let mut command = Command::new("makepkg");
        command.args(arguments).current_dir(s.path("pkg")).env("HOME", s.path("home")).env("PKGEXT", ".pkg.tar");
        if is_root() {
            command.uid(USER).gid(USER);
        }
        let output = command.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    let info = makepkg(&["--printsrcinfo"]);
    let [package, tarball] =
        ["greeter", "greeter-1.2.tar.gz"].map(|name| s.drv(format!("show --json {name}")).ok().json());
    for (key, value) in [
        ("pkgname = ", &package["name"]),
        ("pkgver = ", &package["version"]),
        ("source = greeter-1.2.tar.gz::", &tarball["locations"][0]),
        ("sha256sums = ", &tarball["pin"]),
    ] {
        assert!(info.contains(&format!("{key}{}\n", value.as_str().unwrap())), "{key}{value} is not in {info}");
    }
    let ours = contents(&s.drv("realise greeter").ok().path());
    makepkg(&["--nodeps"]);
    sh(s.dir(), "mkdir theirs; tar xf pkg/greeter-1.2-1-*.pkg.tar -C home; cp -a home/opt/rocm/. home/usr/. theirs");
    assert_eq!(ours, contents(&s.path("theirs")));
}

fn with(pkgbuild: &str) -> Space {
    let s = Space::new();
    s.recipe("");
    s.write("pkg/PKGBUILD", format!("pkgname=a\npkgver=1\n{pkgbuild}\n"));
    s
}

#[test]
fn it_is_evaluated_where_the_host_is_out_of_sight() {
    let s = with("");
    let marker = s.write("marker", "host");
    s.write(
        "pkg/PKGBUILD",
        format!("pkgname=a\npkgver=$(cat {marker:?} || echo unseen)\necho changed > {marker:?}\n:"),
    );
    s.drv(IMPORT).ok();
    assert_eq!(s.drv("show a --json").ok().json()["version"], "unseen");
    assert_eq!(s.read("marker"), "host");
}

#[test]
fn what_cannot_be_pinned_or_read_is_named() {
    for (pkgbuild, words) in [
        ("source=(https://example.org/a.tar); sha256sums=(SKIP)", "`https://example.org/a.tar` is not pinned"),
        ("source=(https://example.org/a.tar); md5sums=(0)", "`drv hash https://example.org/a.tar`"),
        ("source=('git+https://example.org/a#tag=v1')", "end it in `#commit=`"),
        ("source=(svn+https://example.org/a)", "by `svn`"),
        ("source=(absent.patch)", "`absent.patch` is not beside the PKGBUILD"),
        ("pkgname='a b'", "is not a package's name"),
        ("arch=(aarch64)", "`arch` has `aarch64`, but not `x86_64`"),
        ("pkgname=(a b); package_a() { :; }", "has no function `package_b`"),
        ("exit 0", "exits before its end"),
        ("if", "syntax error"),
        ("pkgrel=1\r", "CRLF"),
    ] {
        let s = with(pkgbuild);
        s.drv(IMPORT).fails().says(words);
        assert!(!s.path("derivations/package.toml").exists());
    }
}

#[test]
fn a_failed_step_or_a_path_outside_the_prefix_fails_the_build() {
    for (pkgbuild, words) in [
        (r#"package() { mkdir "$pkgdir/var"; touch "$pkgdir/var/a.db"; }"#, "/var/a.db, which is outside"),
        (r#"package() { ln -s /opt/rocm "$pkgdir/usr"; }"#, "/usr, which is not a directory"),
        (
            r#"package() { cd "$pkgdir"; mkdir -p usr opt/rocm; touch usr/a opt/rocm/a; }"#,
            "both /usr/a and /opt/rocm/a",
        ),
        ("check() { echo checked; false; true; }; package() { :; }", "checked"),
    ] {
        let s = with(pkgbuild);
        s.drv(IMPORT).ok();
        s.drv("realise a").fails().says(words);
    }
}

#[test]
fn a_split_package_gives_a_build_for_each_name() {
    let s = with(
        r#"pkgbase=a; pkgname=(a a-docs)
        package_a() { mkdir "$pkgdir/usr"; touch "$pkgdir/usr/program"; }
        package_a-docs() { mkdir "$pkgdir/usr"; touch "$pkgdir/usr/$pkgname"; }"#,
    );
    s.drv(IMPORT).ok();
    assert_eq!(sh(s.drv("realise a").ok().path(), "ls"), "program\n");
    assert_eq!(sh(s.drv("realise a-docs").ok().path(), "ls"), "a-docs\n");
}

#[test]
fn what_the_recipe_does_not_follow_is_named() {
    let s = with(&format!(
        "pkgname=(a b); options=(strip '!lto' libtool); install=a.install
        source=(local 'git+https://example.org/a#commit={commit}'); sha256sums=({sum} SKIP)
        pkgver() {{ :; }}
        prepare() {{ git submodule update; }}
        package_a() {{ depends=(b); }}
        package_b() {{ depends=(a unknown); }}",
        commit = "1".repeat(40),
        sum = sha256("before"),
    ));
    s.write("pkg/local", "after");
    let output = s.drv(IMPORT).ok();
    for words in [
        "does not apply `strip` of `options`",
        "does not run the install script `a.install`",
        "does not run `pkgver()`",
        "`prepare()` runs git",
        "`local` does not match its sum",
        "`a` is left out of the `runtime` of `b`",
        "no derivation matches `unknown` of `depends`",
    ] {
        output.says(words);
        assert!(s.read("derivations/package.toml").contains(words));
    }
    s.drv("list").ok();
}

#[test]
fn an_archive_with_an_unknown_name_is_never_left_packed_unasked() {
    for (noextract, code) in [("", 1), ("noextract=(download)", 0)] {
        let s = with(&format!("source=(download); {noextract}\npackage() {{ test -f download; }}"));
        sh(s.path("pkg"), "tar czf download PKGBUILD");
        s.drv(IMPORT).ok();
        let output = s.drv("realise a").exits(code);
        assert_eq!(output.stderr.contains("'download' is an archive"), code == 1, "{}", output.stderr);
    }
}

#[test]
fn a_new_version_is_not_built_from_the_old_sources() {
    let s = with("package() { :; }");
    s.drv(IMPORT).ok();
    s.write("pkg/PKGBUILD", s.read("pkg/PKGBUILD").replace("pkgver=1", "pkgver=2"));
    s.drv("realise a").fails().says("changed since it was imported");
}
