//! Debian's packages: locked through the real apt from a small signed archive, and found again with or without it.

mod sources;
mod toolchains;
mod without_apt;

use serde_json::{Value, json};

use crate::downloads::proxy::{Company, keeps_to_no_proxy};
use crate::support::*;

const TIME: &str = "20260909T000000Z";
/// The date of the index that [`archive`] signs.
const INDEX_DATE: &str = "20250102T030405Z";
const TARBALL: &str = "pool/main/h/hello_1+ds.orig.tar.gz";

/// A source that is locked already. Its file lies in `www/debian`, and in `www/snapshots` at the lock's time.
fn locked() -> Space {
    let s = Space::new();
    sh(
        s.dir(),
        &format!(
            "mkdir -p top www/debian/pool/main/h www/snapshots; echo hello > top/x
        tar czf www/debian/{TARBALL} top; cp -r www/debian www/snapshots/{TIME}"
        ),
    );
    let bytes = std::fs::read(s.path("www/debian").join(TARBALL)).unwrap();
    let file = json!(["hello", "1+ds-1", "debian", TARBALL, bytes.len(), sha256(&bytes)]);
    let entry = format!("query = {{ suite = 'trixie', source = 'hello' }}\nsnapshot = '{TIME}'\nfiles = [{file}]");
    s.write("derivations/drv.lock", format!("version = 1\n[locked.a]\n{entry}\n"));
    s.write("derivations/a.toml", "[source.a]\ndebian = 'hello'\nsuite = 'trixie'\nstrip = 1\n");
    s
}

/// drv on a host whose apt has these sources and trusts the space's key, and nothing else.
fn on_host(s: &Space, sources: &str, arguments: &str) -> Drv {
    s.write("etc/sources.list", sources);
    sh(s.dir(), "mkdir -p etc/apt.conf.d etc/sources.list.d etc/trusted.gpg.d");
    s.drv(arguments).env("APT_CONFIG", s.write("apt.conf", format!("Dir::Etc {:?};\n", s.path("etc"))))
}

/// Signs `www/debian`, whose `bookworm` has `tool`, which needs `lib` and recommends `extra`, and the source `hello`.
fn archive(s: &Space) -> Server {
    sh(
        s.dir(),
        r#"mkdir -p www/debian/pool/main etc/trusted.gpg.d; mkdir -m 700 gnupg; export GNUPGHOME=$PWD/gnupg
        sums() { echo " $(sha256sum < $1 | cut -c-64) $(wc -c < $1) $2"; }
        deb() {
            mkdir -p $1/DEBIAN $1/usr/share; echo $2 > $1/usr/share/$1; file=pool/main/$1_${2#*:}_amd64.deb
            printf "Package: $1\nVersion: $2\nArchitecture: amd64\nMaintainer: a <a@b>\nDescription: d\n${3-}" \
                > $1/DEBIAN/control
            chmod -R go+rX,go-w $1; dpkg-deb -Zgzip -b $1 www/debian/$file >&2; set -- $1 $(sums www/debian/$file $file)
            cat $1/DEBIAN/control; printf 'Filename: %s\nSize: %s\nSHA256: %s\n\n' $4 $3 $2
        }
        dist=www/debian/dists/bookworm; mkdir -p $dist/main/binary-amd64 $dist/main/source
        { deb tool++ 2:1.0~rc1 'Depends: lib\nRecommends: extra\n'; deb lib 1.0; deb extra 1.0
          deb broken 1.0 'Depends: absent\n'; deb rival 1.0 'Conflicts: lib\n'; } > $dist/main/binary-amd64/Packages
        mkdir -p top; echo hello > top/x; tar czf www/debian/pool/main/hello_1.orig.tar.gz top
        { printf 'Package: hello\nBinary: hello\nVersion: 3:1-1\nDirectory: pool/main\nChecksums-Sha256:\n'
          sums www/debian/pool/main/hello_1.orig.tar.gz hello_1.orig.tar.gz; } > $dist/main/source/Sources
        trap 'gpgconf --kill gpg-agent' EXIT
        gpg -q --batch --passphrase '' --quick-generate-key archive ed25519 sign never
        gpg --export > etc/trusted.gpg.d/a.gpg
        cd $dist
        { printf 'Codename: bookworm\nDate: %s\nArchitectures: amd64\nComponents: main\nSHA256:\n' "Thu, 02 Jan 2025 03:04:05 UTC"
          for index in main/*/*; do sums $index $index; done; } | gpg --clearsign > InRelease
        chmod -R a+rX "$OLDPWD/www" "$OLDPWD/etc""#,
    );
    Server::files(s.path("www"))
}

fn toolchain(s: &Space, keys: &str) {
    s.write("derivations/a.toml", format!("[toolchain.a]\n{keys}\n"));
}

#[test]
fn with_no_apt_a_locked_file_comes_from_a_mirror_or_else_the_snapshot_archive() {
    let s = locked();
    let server = Server::files(s.path("www"));
    let realise = |store, archive: &str, snapshots: &str| {
        let drv = s.drv("realise a --store").arg(store).env("PATH", s.path("nothing"));
        drv.env("DRV_ARCHIVES", format!("debian={archive}")).env("DRV_SNAPSHOTS", format!("debian={snapshots}"))
    };
    realise("1", &server.url("debian"), "off").ok();
    realise("2", &server.url("moved-on"), &server.url("snapshots")).ok();
    realise("3", &format!("file://{}", s.path("www/debian").display()), "off").arg("--offline").ok();
    assert_eq!(s.read("result/x"), "hello\n");

    s.write(format!("www/other/{TARBALL}"), "another version");
    let output = realise("4", &server.url("other"), &server.url("lost")).fails();
    output.says(server.url("other/pool")).says(server.url(&format!("lost/{TIME}/pool"))).says("`drv lock");
    s.drv("lock").env("PATH", s.path("nothing")).fails().says("apt, which this host lacks").says("`[archives]`");
}

/// drv with `www/debian` as its only mirror.
fn from_folder(s: &Space, arguments: &str) -> Drv {
    s.drv(arguments).env("DRV_ARCHIVES", format!("debian={}", s.path("www/debian").display()))
}

/// Puts a package in `www/debian`, and returns its row in a lock. It has the file `usr/share/NAME`, whatever else is in
/// the directory `NAME`, and the script `NAME.postinst` if that exists.
fn package(s: &Space, name: &str) -> Value {
    s.write(format!("{name}/usr/share/{name}"), name);
    s.write("control/postinst", std::fs::read(s.path(format!("{name}.postinst"))).unwrap_or_default());
    sh(s.dir(), &format!("tar cf data.tar -C {name} .; tar cf control.tar -C control .; echo 2.0 > debian-binary"));
    let mut bytes = b"!<arch>\n".to_vec();
    for member in ["debian-binary", "control.tar", "data.tar"] {
        let data = std::fs::read(s.path(member)).unwrap();
        bytes.extend(format!("{member:16}{:<12}{:<6}{:<6}{:<8}{:<10}`\n", 0, 0, 0, 644, data.len()).bytes());
        bytes.extend(data);
    }
    let path = format!("pool/main/{name}_1_amd64.deb");
    s.write(format!("www/debian/{path}"), &bytes);
    json!([name, "1", "debian", path, bytes.len(), sha256(&bytes)])
}

fn lock_toolchain(s: &Space, rows: &[&Value]) {
    let names = Value::from_iter(rows.iter().map(|row| row[0].clone()));
    toolchain(s, &format!("packages = {names}"));
    let entry = format!("query = {{ suite = 'bookworm', packages = {names} }}\nsnapshot = '{TIME}'");
    s.write("derivations/drv.lock", format!("version = 1\n[locked.a]\n{entry}\nfiles = {}\n", json!(rows)));
}

#[test]
fn a_cache_supplies_a_package_that_has_left_the_mirror() {
    let s = Space::new();
    let (gone, kept, mirror) = (package(&s, "gone"), package(&s, "kept"), Server::files(s.path("www")));
    let drv = |arguments: &str| s.drv(arguments).env("DRV_ARCHIVES", format!("debian={}", mirror.url("debian")));
    let key = s.drv("key generate ci --out key").ok().stdout;
    lock_toolchain(&s, &[&gone]);
    drv("push a --downloads --to ./cache --key key").ok();
    sh(s.dir(), "rm www/debian/pool/main/gone_*");

    // Another toolchain, which the cache has only that package of.
    lock_toolchain(&s, &[&gone, &kept]);
    drv("realise a --store second").fails().says("gone_1_amd64.deb").says("`drv lock");
    let asked = mirror.requests().len();
    let path = drv(&format!("realise a --store third --cache ./cache --trust {key}")).ok().path();
    assert_eq!(sh(path, "cat usr/share/*"), "gonekept");
    let paths: Vec<_> = mirror.requests().drain(asked..).map(|request| request.path).collect();
    assert_eq!(paths, ["/debian/pool/main/kept_1_amd64.deb"]);
}

#[test]
#[ignore = "needs apt"]
fn a_proxy_serves_all_but_the_hosts_in_no_proxy() {
    let s = locked();
    let sources = format!("deb {} bookworm main", Server::files(s.path("www")).url("debian"));
    keeps_to_no_proxy(|| on_host(&s, &sources, "realise a"));
}

#[test]
#[ignore = "needs apt"]
fn the_hosts_mirror_is_given_up_when_it_is_down() {
    // Bound, so that no other test can take the port, but not listening.
    let (s, socket) = (locked(), tokio::net::TcpSocket::new_v4().unwrap());
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let sources = format!("deb http://{}/debian bookworm main", socket.local_addr().unwrap());
    let snapshots = format!("debian={}", Server::files(s.path("www")).url("snapshots"));
    on_host(&s, &sources, "realise a").env("DRV_SNAPSHOTS", snapshots).ok().says("is left out of this run");
}

#[test]
#[ignore = "needs apt"]
fn a_debian_host_lends_its_mirror_and_transport_and_an_ubuntu_host_does_not() {
    let s = locked().unprivileged();
    let server = Server::files(s.path("www"));
    let list = s.write("mirrors", server.url("debian"));
    for (store, url) in [
        server.url("debian"),
        format!("mirror+file:{}", list.display()),
        format!("file:{}", s.path("www/debian").display()),
    ]
    .iter()
    .enumerate()
    {
        on_host(&s, &format!("deb {url} bookworm main"), &format!("realise a --store {store}")).ok();
    }
    assert!(server.requests().iter().all(|request| request.header("user-agent").unwrap().contains("APT")));
    assert_eq!(server.requests().len(), 2);

    let ubuntu = format!("deb {0} noble main universe\ndeb {0} noble-updates main", server.url("ubuntu"));
    on_host(&s, &ubuntu, "realise a").env("DRV_SNAPSHOTS", format!("debian={}", server.url("snapshots"))).ok();
    assert!(server.requests()[2].path.starts_with("/snapshots/"));
}

#[test]
#[ignore = "needs apt and gpg"]
fn an_ordinary_user_locks_packages_and_sources_from_signed_indexes() {
    let s = Space::new().unprivileged();
    let server = archive(&s);
    let sources = format!("deb {} bookworm main", server.url("debian"));
    let drv = |arguments| on_host(&s, &sources, arguments).env("DRV_STORE", s.path("my störe"));
    s.write("etc/apt.conf.d/hook", "APT::Update::Pre-Invoke { \"false\"; }; APT::Install-Recommends \"true\";");
    toolchain(&s, "packages = ['tool++']\n[source.b]\ndebian = 'hello'\nsuite = 'bookworm'");
    drv("realise a b --offline").fails();
    assert!(server.requests().is_empty());
    drv("lock").ok();
    let (lock, deb) = (s.read("derivations/drv.lock"), "pool/main/tool++_1.0~rc1_amd64.deb");
    let bytes = std::fs::read(s.path("www/debian").join(deb)).unwrap();
    let row = format!(r#"["tool++", "2:1.0~rc1", "debian", "{deb}", {}, "{}"]"#, bytes.len(), sha256(&bytes));
    assert!(lock.contains(&row) && lock.contains(r#"["hello", "3:1-1""#) && !lock.contains("127.0.0.1"), "{lock}");
    assert!(lock.contains(&format!("snapshot = \"{INDEX_DATE}\"")));
    assert_eq!(sh(drv("realise a").ok().path(), "ls usr/share | xargs"), "lib tool++\n");

    for (package, why) in [("too.", "Unable to locate package too."), ("broken", "Depends: absent")] {
        toolchain(&s, &format!("packages = ['{package}']"));
        drv("lock").fails().says(why);
    }
    toolchain(&s, "packages = ['lib']");
    sh(s.dir(), "rm etc/trusted.gpg.d/a.gpg");
    drv("lock").fails().says("not signed").says("keyring");
    assert_eq!(s.read("derivations/drv.lock"), lock);
}

#[test]
#[ignore = "needs apt, gpg and Debian's packages"]
fn packages_on_an_image_are_resolved_against_its_sources_keys_and_packages_at_the_date() {
    let s = Space::new();
    let server = archive(&s);
    let own = server.url("the-images-own");
    s.write(
        "image/etc/apt/sources.list.d/a.sources",
        format!("Types: deb\nURIs: {own}\nSuites: bookworm\nComponents: main\n"),
    );
    s.write("image/etc/apt/sources.list", format!("deb {} vendor main\n", server.url("vendor")));
    s.write("image/var/lib/dpkg/status", s.read("lib/DEBIAN/control") + "Status: install ok installed\n");
    sh(
        s.dir(),
        &format!("mv etc/trusted.gpg.d image/etc/apt; mv www/debian www/{TIME}; mkdir m; tar cf m/layer -C image ."),
    );
    let describe = |name: &str, media_type: &str| {
        let bytes = std::fs::read(s.path("m").join(name)).unwrap();
        json!({ "mediaType": media_type, "digest": format!("sha256:{}", sha256(&bytes)), "size": bytes.len() })
    };
    s.write("m/config", "{}");
    let layers = [describe("layer", "application/vnd.oci.image.layer.v1.tar")];
    let manifest = json!({ "config": describe("config", ""), "layers": layers }).to_string();
    s.write("m/manifest", &manifest);
    let realise = |package| {
        let image = format!("127.0.0.1:{}/a@sha256:{}", server.port, sha256(&manifest));
        toolchain(&s, &format!("image = '{image}'\npackages = ['{package}']\nsuite = 'sid'\nsnapshot = '{TIME}'"));
        on_host(&s, "", "realise a --mirror m").env("DRV_SNAPSHOTS", format!("debian={}", server.url("")))
    };
    let output = realise("tool++").ok();
    assert_eq!(sh(output.says("/vendor/ is neither Debian's").path(), "ls usr/share"), "tool++\n");
    assert!(s.read("derivations/drv.lock").contains(&format!("snapshot = \"{TIME}\"")));
    assert!(server.requests().iter().all(|request| request.path.starts_with(&format!("/{TIME}/"))));
    realise("rival").fails().says("need to be removed");

    // A host with no apt makes the same choices.
    let lock = s.read("derivations/drv.lock");
    std::fs::remove_file(s.path("derivations/drv.lock")).unwrap();
    let mirror = format!("debian={}", real_mirror());
    let without_apt = |package| realise(package).env("PATH", s.path("nothing")).env("DRV_ARCHIVES", &mirror);
    assert_eq!(without_apt("tool++").ok().path(), output.path());
    assert_eq!(s.read("derivations/drv.lock"), lock);
    without_apt("rival").fails().says("need to be removed");
}

#[test]
#[ignore = "needs apt, gpg and openssl"]
fn a_company_proxy_and_authority_serve_apt() {
    let s = Space::new();
    archive(&s);
    let company = Company::serving(&s, "www");
    toolchain(&s, "packages = ['lib']");
    company.behind(on_host(&s, &format!("deb {} bookworm main", company.url("debian")), "realise a")).ok();
    assert_eq!(s.read("result/usr/share/lib"), "1.0\n");
}

#[test]
#[ignore = "needs apt and gpg"]
fn update_moves_one_entry_of_the_lock_and_keeps_the_bytes_of_the_others() {
    let s = locked();
    let server = archive(&s);
    let sources = format!("deb {} bookworm main\n", server.url("debian"));
    let other =
        format!("\n# Mine.\n[locked.b]\nquery = {{ suite = 'sid', debs = ['x'] }}\nsnapshot = '{TIME}'\nfiles = []\n");
    s.write("derivations/drv.lock", (s.read("derivations/drv.lock") + &other).replace('\n', "\r\n"));
    let before = sh(s.dir(), "cat derivations/*");
    on_host(&s, &sources, "update a --to nowhere").fails();
    on_host(&s, &sources, "update a --to bookworm --dry-run").ok();
    assert_eq!(sh(s.dir(), "cat derivations/*"), before);

    let text = on_host(&s, &sources, "update a --to bookworm").ok().stdout;
    assert!(text.contains("a.hello\n  - 1+ds-1\n  + 3:1-1\n"), "{text}");
    assert_eq!(s.read("derivations/a.toml"), "[source.a]\ndebian = 'hello'\nsuite = 'bookworm'\nstrip = 1\n");
    let lock = s.read("derivations/drv.lock");
    assert!(lock.ends_with(&other.replace('\n', "\r\n")) && !lock.replace("\r\n", "").contains('\n'), "{lock}");
    on_host(&s, &sources, "realise a --locked").ok();
    assert!(on_host(&s, &sources, "update a").ok().stdout.contains("up to date"));

    s.write("derivations/t.toml", "toolchain.t.packages = ['lib'] # few\ntoolchain.u = { packages = ['extra'] }\n");
    for name in ["t", "u"] {
        on_host(&s, &sources, &format!("update {name} --to bookworm")).ok();
    }
    let expected = "toolchain.t.packages = ['lib'] # few\ntoolchain.t.suite = \"bookworm\"\n\
                    toolchain.u = { packages = ['extra'], suite = \"bookworm\" }\n";
    assert_eq!(s.read("derivations/t.toml"), expected);
    on_host(&s, &sources, "realise t u --locked").ok();
}
