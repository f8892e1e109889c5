//! Source packages in every format, compared with what the real `dpkg-source -x` makes of them.

use std::collections::BTreeMap;

use proptest::prelude::Rng as _;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::*;

type Files = BTreeMap<String, String>;

struct Generator(TestRng);

impl Generator {
    fn below(&mut self, bound: u32) -> u32 {
        self.0.next_u32() % bound
    }

    fn text(&mut self) -> String {
        (0..=self.below(12)).map(|_| format!("line {}\n", self.below(1000))).collect()
    }

    fn path(&mut self) -> String {
        format!("{}f{}", ["", "src/", "src/deep/", "part/"][self.below(4) as usize], self.below(4))
    }

    fn files(&mut self) -> Files {
        let readme = ("README".into(), self.text());
        (0..2 + self.below(5)).map(|_| (self.path(), self.text())).chain([readme]).collect()
    }

    /// Adds, changes, empties or deletes some files. Format 1.0 cannot delete.
    fn edit(&mut self, files: &mut Files, may_delete: bool) {
        for _ in 0..=self.below(3) {
            let path = self.path();
            match self.below(5) {
                0 if may_delete => _ = files.remove(&path),
                1 if files.contains_key(&path) => _ = files.insert(path, String::new()),
                _ => files.entry(path).or_default().push_str(&self.text()),
            }
        }
    }
}

fn write_files(s: &Space, dir: &str, files: &Files) {
    sh(s.dir(), &format!("rm -rf {dir}; mkdir -p {dir}"));
    for (path, text) in files {
        s.write(format!("{dir}/{path}"), text);
    }
}

fn diff(s: &Space, old: &Files, new: &Files) -> String {
    write_files(s, "work/a", old);
    write_files(s, "work/b", new);
    sh(s.path("work"), "TZ=UTC diff -Nru a b || true")
}

/// Packs `files` below the directory `top`, or at the tarball's root if `top` is empty.
fn tarball(s: &Space, name: &str, top: &str, files: &Files) {
    sh(s.dir(), "rm -rf work");
    write_files(s, &format!("work/{top}"), files);
    sh(s.path("work"), &format!("chmod -f +x */rules */debian/rules || true; tar caf ../www/debian/{name} *"));
}

/// Writes the files of a source package into `www/debian`, and returns its format and version.
fn generate(s: &Space, name: &str, random: &mut Generator, kind: u32) -> (&'static str, &'static str) {
    let mut tree = random.files();
    let mut debian = Files::from([("rules".into(), random.text())]);
    let with_debian = |tree: &Files| {
        let mut all = tree.clone();
        all.insert("debian/rules".into(), "rules\n".into());
        // Only the format 3.0 (quilt) applies a series.
        all.insert("debian/patches/series".into(), "unused.patch\n".into());
        all
    };
    if kind < 2 {
        tarball(s, &format!("{name}_1.tar.gz"), "top", &with_debian(&tree));
        return (if kind == 0 { "1.0" } else { "3.0 (native)" }, "1");
    }
    tarball(s, &format!("{name}_1.orig.tar.gz"), "top", &tree);
    if kind == 2 {
        let mut edited = with_debian(&tree);
        random.edit(&mut edited, false);
        s.write(format!("www/debian/{name}_1-1.diff"), diff(s, &tree, &edited));
        sh(s.dir(), &format!("gzip www/debian/{name}_1-1.diff"));
        return ("1.0", "1-1");
    }
    for component in ["part", "more-2"] {
        if random.below(2) == 0 {
            let files = random.files();
            tarball(s, &format!("{name}_1.orig-{component}.tar.gz"), ["any-7", ""][random.below(2) as usize], &files);
            tree.retain(|path, _| !path.starts_with(&format!("{component}/")));
            tree.extend(files.into_iter().map(|(path, text)| (format!("{component}/{path}"), text)));
        }
    }
    let series = ["patches/series", "patches/series", "patches/debian.series"][random.below(3) as usize];
    for number in 0..random.below(4) {
        let mut edited = tree.clone();
        random.edit(&mut edited, true);
        let patch = format!("{}{number}.patch", ["", "fixes/"][random.below(2) as usize]);
        debian.insert(format!("patches/{patch}"), diff(s, &tree, &edited));
        let line = format!("# why\n{patch}{}\n", ["", " -p1", " -p0", " # too"][random.below(4) as usize]);
        debian.entry(series.into()).or_default().push_str(&line);
        edited.retain(|_, text| !text.is_empty());
        tree = edited;
    }
    debian.insert("source/format".into(), "3.0 (quilt)\n".into());
    tarball(s, &format!("{name}_1-1.debian.tar.gz"), "debian", &debian);
    ("3.0 (quilt)", "1-1")
}

/// Returns the lock entry of the files in `www/debian` that belong to `name`, and the checksums for its `.dsc`.
fn describe(s: &Space, name: &str) -> (String, String) {
    let mut rows = Vec::new();
    let mut checksums = String::new();
    for file in sh(s.path("www/debian"), &format!("ls {name}_*")).lines() {
        let bytes = std::fs::read(s.path("www/debian").join(file)).unwrap();
        rows.push(json!([name, "1-1", "debian", file, bytes.len(), sha256(&bytes)]));
        checksums += &format!(" {} {} {file}\n", sha256(&bytes), bytes.len());
    }
    let query = format!("query = {{ suite = 'bookworm', source = '{name}' }}");
    (format!("[locked.{name}]\n{query}\nsnapshot = '{TIME}'\nfiles = {}\n", json!(rows)), checksums)
}

/// Lists each file's hash, and then the executable files.
fn listing(dir: impl AsRef<std::path::Path>) -> String {
    sh(dir, "find . -type f -exec sha256sum {} + | sort; find . -type f -perm -u+x | sort")
}

fn compare_with_dpkg_source(count: u32) {
    let seed = std::env::var("DRV_FUZZ_SEED").unwrap_or_default();
    let mut random = Generator(TestRng::from_seed(RngAlgorithm::ChaCha, &sha256(&seed).as_bytes()[..32]));
    for number in 0..count {
        let s = Space::new();
        sh(s.dir(), "mkdir -p www/debian");
        let (format, version) = generate(&s, "word", &mut random, number % 8);
        let (entry, checksums) = describe(&s, "word");
        s.write("derivations/drv.lock", format!("version = 1\n{entry}"));
        s.write("derivations/a.toml", "source.word = { debian = 'word', strip = 1, debian_patches = true }");
        let dsc = format!("Format: {format}\nSource: word\nVersion: {version}\nChecksums-Sha256:\n{checksums}Files:\n");
        s.write("www/debian/word.dsc", dsc);
        // drv keeps quilt's state out of the tree, and gives Debian's own tarball as `word/debian`.
        let aside = if format == "3.0 (quilt)" { "mv" } else { "cp -a" };
        sh(s.dir(), "dpkg-source -x --no-check www/debian/word.dsc x");
        // These are dpkg-source's own notes, for the time when it packs the tree again.
        sh(s.path("x"), "rm -rf .pc; find debian -name series -type l -delete");
        if format != "3.0 (quilt)" {
            sh(s.path("x"), "rm -f debian/source/format");
        }
        sh(s.dir(), &format!("{aside} x/debian ."));

        let case = format!("package {number} of the seed `{seed}`, in format {format}");
        let paths = from_folder(&s, "realise word word/debian --no-link").ok().stdout;
        let paths: Vec<_> = paths.lines().collect();
        assert_eq!(listing(paths[0]), listing(s.path("x")), "{case}");
        assert_eq!(listing(paths[1]), listing(s.path("debian")), "{case}");
    }
}

#[test]
#[ignore = "needs dpkg-source"]
fn generated_packages_give_the_tree_that_dpkg_source_gives() {
    compare_with_dpkg_source(24);
}

#[test]
#[ignore = "needs dpkg-source, and takes minutes"]
fn slow_many_generated_packages_give_the_tree_that_dpkg_source_gives() {
    compare_with_dpkg_source(1000);
}

#[test]
fn components_can_be_chosen_and_a_package_needs_no_series() {
    let s = Space::new();
    sh(s.dir(), "mkdir -p www/debian");
    let one = |path: &str| Files::from([(path.into(), "text\n".into())]);
    tarball(&s, "word_1.orig.tar.gz", "top", &one("main"));
    tarball(&s, "word_1.orig-a.tar.gz", "a-1", &one("first"));
    tarball(&s, "word_1.orig-b.tar.gz", "", &one("second"));
    let mut packaging = Files::from([("source/format".into(), "3.0 (quilt)\n".into())]);
    packaging.insert("source/include-binaries".into(), "debian/logo.png\ndata/font.ttf\n".into());
    tarball(&s, "word_1-1.debian.tar.gz", "debian", &packaging);
    s.write("derivations/drv.lock", format!("version = 1\n{}", describe(&s, "word").0));
    let realise = |keys: &str| {
        s.write("derivations/a.toml", format!("[source.word]\ndebian = 'word'\n{keys}"));
        from_folder(&s, "realise word")
    };
    let files = |output: &Output| sh(output.path(), "find . -type f | sort | xargs");

    // A component that is left out is not downloaded.
    sh(s.dir(), "mv www/debian/word_1.orig-a.tar.gz .");
    assert_eq!(files(&realise("strip = 1\ncomponents = []").ok()), "./main\n");
    assert_eq!(files(&realise("components = ['b']").ok()), "./top/b/second ./top/main\n");
    realise("components = ['c']").fails().says("has no component `c`").says("`a`");
    sh(s.dir(), "mv word_1.orig-a.tar.gz www/debian");
    let output = realise("strip = 1\ndebian_patches = true").ok();
    assert_eq!(files(output.says("binary file `data/font.ttf`")), "./a/first ./b/second ./main\n");
}
