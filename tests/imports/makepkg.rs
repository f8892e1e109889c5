//! PKGBUILDs that use what real ones use, with the package that each must give. Real makepkg gives the same.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use crate::support::*;

/// This one patches its source, reads the compiler flags, and installs as root into /opt/rocm, /usr and /etc.
const FROM_SOURCE: &str = r#"
pkgname=word
source=(word-1.tar.gz fix.patch notes.gz)
sha256sums=(SKIP SKIP SKIP)
options=('!emptydirs')
_name=notes
prepare() { msg2 'Patching %s' word; cd word-1; patch -Np1 -i "$startdir/fix.patch"; }
build() {
  export SUFFIX=.txt
  _name=changed
  CXXFLAGS=${CXXFLAGS/-Wp,-D_GLIBCXX_ASSERTIONS/-fcf-protection=none}
  sh -c 'echo $CFLAGS | grep -o -e -O.; echo ${CXXFLAGS##* }' > flags
}
package() {
  install -o root -g root -Dm755 word-1/word "$pkgdir/opt/rocm/word/bin/word"
  install --owner=0 -Dg root -m644 flags "$pkgdir/usr/share/$pkgname/flags"
  install -m644 notes "$pkgdir/usr/share/$pkgname/$_name$SUFFIX"
  echo /opt/rocm/lib | install -Dm644 /dev/stdin "$pkgdir/etc/ld.so.conf.d/word.conf"
  chown -R root:root "$pkgdir"
  cd "$pkgdir"
  install -d usr/bin usr/lib usr/share/info opt/rocm/bin var/empty
  ln -s /opt/rocm/word/bin/word opt/rocm/bin/word
  ln -s /opt/rocm/bin/word usr/bin/word
  ln -s ../../opt/rocm/word/bin/word usr/bin/speak
  ln -s /etc/ld.so.conf.d/word.conf usr/share/word/conf
  for file in lib/libword.{so,a,la} lib/libonly.a share/info/dir; do echo data > "usr/$file"; done
}
"#;

const FROM_SOURCE_GIVES: &str = "\
/bin/speak -> /word/bin/word
/bin/word -> /word/bin/word
/etc/ld.so.conf.d/word.conf: /opt/rocm/lib
/lib/libonly.a: data
/lib/libword.so: data
/share/word/conf -> /etc/ld.so.conf.d/word.conf
/share/word/flags: -O2 -fcf-protection=none
/share/word/notes.txt: noted
/word/bin/word, executable: Hello
";

/// This one repacks a deb as two packages. The first sets a file aside for the second.
const SPLIT: &str = r#"
pkgbase=word
pkgname=(word-core word-tools)
pkgdesc=Words
source=(word_1_amd64.deb)
sha256sums=(SKIP)
options=('!buildflags')
prepare() { tar -xf data.tar.gz; }
package_word-core() {
  options+=(libtool)
  mv opt "$pkgdir"
  mv "$pkgdir/opt/rocm/bin" set-aside
  echo "${CFLAGS-unset} $(cat debian-binary)" > "$pkgdir/opt/rocm/lib/libword.la"
}
package_word-tools() {
  pkgdesc+=' (tools)'
  depends=("word-core=$pkgver")
  install -Dm755 set-aside/tool "$pkgdir/usr/bin/$pkgname"
  touch "$pkgdir/usr/bin/tool.la"
}
"#;

const SPLIT_GIVES: [(&str, &str); 2] = [
    ("word-core", "/lib/core: core\n/lib/libword.la: unset 2.0\n"),
    ("word-tools", "/bin/word-tools, executable: tool\n"),
];

const SOURCES: &str = r"
mkdir -p word-1 opt/rocm/bin opt/rocm/lib
echo Helo > word-1/word; tar czf pkg/word-1.tar.gz word-1
printf '%s\n' '--- a/word' '+++ b/word' '@@ -1 +1 @@' -Helo +Hello > pkg/fix.patch
echo noted | gzip > pkg/notes.gz
echo tool > opt/rocm/bin/tool; echo core > opt/rocm/lib/core; tar czf data.tar.gz opt
echo 2.0 > debian-binary; printf odd > control.tar.gz
ar rc pkg/word_1_amd64.deb debian-binary control.tar.gz data.tar.gz
";

/// Returns a space in which the PKGBUILD has been imported.
fn imported(pkgbuild: &str) -> Space {
    let s = Space::new().unprivileged();
    s.recipe_with(&["install", "patch", "tar", "gzip"], "");
    s.write("pkg/PKGBUILD", format!("pkgver=1\npkgrel=1\narch=(x86_64)\n{pkgbuild}"));
    sh(s.dir(), SOURCES);
    s.drv("import pkgbuild pkg --toolchain host -o derivations/word.toml").ok();
    s
}

/// Lists the files and links below `root`, as they lie once /opt/rocm and /usr are one directory.
///
/// A link is shown with the place that it leads to, and is left out if that is its own place.
fn merged(root: &Path) -> String {
    let script = r#"
        place() { realpath -ms "$1" | sed -E 's,^/(opt/rocm|usr)/,/,'; }
        find * ! -type d | while read -r path; do
          at=$(place "/$path")
          if [ -L "$path" ]; then
            target=$(readlink "$path")
            case $target in /*) ;; *) target=/${path%/*}/$target ;; esac
            [ "$(place "$target")" = "$at" ] || echo "$at -> $(place "$target")"
          else
            echo "$at$([ ! -x "$path" ] || echo , executable):" $(cat "$path")
          fi
        done | LC_ALL=C sort"#;
    sh(root, script)
}

/// Builds a package with drv and lists it. Every link in it must work where the object lies.
fn from_drv(s: &Space, name: &str) -> String {
    let object = s.drv(format!("realise {name}")).ok().path();
    assert_eq!(sh(&object, "find . -xtype l -o -lname '/*'"), "");
    sh(s.dir(), &format!("mkdir -p ours/{name}/opt; cp -RP {object:?} ours/{name}/opt/rocm"));
    merged(&s.path("ours").join(name))
}

#[test]
fn a_patched_package_with_flags_owners_links_and_etc() {
    assert_eq!(from_drv(&imported(FROM_SOURCE), "word"), FROM_SOURCE_GIVES);
}

#[test]
fn a_split_package_from_a_deb() {
    let s = imported(SPLIT);
    for (name, expected) in SPLIT_GIVES {
        assert_eq!(from_drv(&s, name), expected);
    }
    assert_eq!(s.read("result/lib/core"), "core\n", "`word-tools` references `word-core`");
    assert_eq!(s.drv("show word-tools --json").ok().json()["description"], "Words (tools)");
}

/// These are Arch's settings, less those that drv says it does not apply.
const MAKEPKG_CONF: &str = "source /etc/makepkg.conf
CFLAGS='-O2 -pipe' CXXFLAGS='-O2 -pipe -Wp,-D_GLIBCXX_ASSERTIONS' PKGEXT=.pkg.tar
OPTIONS=(!strip docs !libtool !staticlibs emptydirs !zipman purge !debug !lto)";

#[test]
#[ignore = "needs makepkg, pacman and bsdtar"]
fn makepkg_gives_the_same_packages() {
    for (pkgbuild, packages) in [(FROM_SOURCE, &[("word", FROM_SOURCE_GIVES)][..]), (SPLIT, &SPLIT_GIVES)] {
        let s = imported(pkgbuild);
        let mut makepkg = Command::new("makepkg");
        makepkg.args(["--nodeps", "--config"]).arg(s.write("makepkg.conf", MAKEPKG_CONF));
        makepkg.current_dir(s.path("pkg")).env("HOME", s.path("home"));
        if is_root() {
            makepkg.uid(USER).gid(USER);
        }
        let output = makepkg.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        for (name, expected) in packages {
            sh(s.dir(), &format!("mkdir {name}; tar xf pkg/{name}-1-1-x86_64.pkg.tar -C {name}"));
            assert_eq!(merged(&s.path(name)), *expected);
        }
    }
}

/// A library that installs into /usr, and a program that finds it through pkg-config and is linked by make.
#[test]
#[ignore = "needs Debian's packages"]
fn a_compiled_program_finds_its_library_wherever_the_closure_lies() {
    let s = Space::real();
    let header = "pkgver=1\npkgrel=1\narch=(x86_64)";
    let library = r#"pkgname=libword
        build() {
          echo 'int word(void) { return __OPTIMIZE__; }' | cc $CFLAGS $LDFLAGS -shared -fPIC -xc - -o libword.so
          printf '%s\n' prefix=/usr 'Name: word' 'Description: word' 'Version: 1' 'Libs: -L${prefix}/lib -lword' > word.pc
        }
        package() { install -Dt "$pkgdir/usr/lib" libword.so; install -Dm644 -t "$pkgdir/usr/lib/pkgconfig" word.pc; }"#;
    let program = r#"pkgname=speak
        depends=(libword)
        build() {
          echo 'int word(void); int main(void) { return 41 + word(); }' > speak.c
          make speak LDLIBS="$(pkg-config --libs word)"
        }
        package() { install -Dt "$pkgdir/opt/rocm/bin" speak; }"#;
    for (name, body) in [("libword", library), ("speak", program)] {
        s.write(format!("{name}/PKGBUILD"), format!("{header}\n{body}\n"));
        s.drv(format!("import pkgbuild {name} -o derivations/{name}.toml")).ok();
    }
    s.drv("export speak --format dir -o moved").ok();
    assert_eq!(sh(s.dir(), "moved/bin/speak || echo $?"), "42\n");
    assert!(s.read("moved/lib/pkgconfig/word.pc").starts_with("prefix=${pcfiledir}/../..\n"));
}
