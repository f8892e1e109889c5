//! What an archive unpacks to, and what is refused.

use std::io::Write;

use super::*;

/// This script makes hard links, long names, a read-only directory, a name that is not UTF-8, and more.
const AWKWARD: &str = r#"
    long=$(printf 'long%.0s' $(seq 40)); mkdir -p in/top/empty "in/top/$long/$long" in/top/sealed; cd in/top
    echo text > "$long/$long/file"; ln "$long/$long/file" hard; ln -s "$long/$long/file" soft; ln -s /absent dangling
    printf '#!x' > sealed/run; chmod 755 sealed/run; chmod 555 sealed
    echo latin > "$(printf 'caf\351')"; : > 'two words'"#;

#[test]
fn an_awkward_tree_unpacks_as_with_gnu_tar() {
    let s = Space::new().unprivileged();
    sh(s.dir(), AWKWARD);
    for format in ["--format=gnu", "--format=pax --pax-option=comment=global"] {
        sh(s.dir(), &format!("tar -czf a.tgz {format} -C in top; chmod a+r a.tgz"));
        declare(&s, "a.tgz", "strip = 1");
        assert_eq!(described(s.drv("realise a").ok().path()), described(s.path("in/top")), "{format}");
    }
}

#[test]
#[ignore = "needs zip, unzip, bzip2, xz, zstd and dpkg-deb"]
fn every_container_unpacks_as_with_its_own_tool() {
    let s = Space::new();
    sh(s.dir(), AWKWARD);
    for (pack, unpack) in [
        ("cd in; zip -qry ../a.zip top; mv ../a.zip ../a", "unzip -q a -d out"),
        ("tar -cjf a -C in top", "tar -xf a -C out"),
        ("tar -c -C in top | xz --block-size=2k -T2 > a", "tar -xf a -C out"),
        ("tar -c -C in top | pzstd -q > a", "tar --zstd -xf a -C out"),
        ("tar -c -C in top | zstd -q --long=31 > a", "zstd -d --long=31 < a | tar -x -C out"),
        (
            "mkdir -m 755 in/DEBIAN; printf 'Package: aa\nVersion: 1\nArchitecture: all\n' > in/DEBIAN/control
             chmod u+s in/top/sealed/run; dpkg-deb --nocheck -b in a",
            "dpkg-deb -x a out",
        ),
    ] {
        sh(s.dir(), &format!("mkdir -p out; chmod -R u+w out; rm -rf a out; mkdir out; ({pack}); {unpack}"));
        declare(&s, "a", "");
        assert_eq!(described(s.drv("realise a").ok().path()), described(s.path("out")), "{pack}");
    }
}

#[test]
fn several_streams_and_a_long_window_are_read_and_a_cut_file_is_an_error() {
    let plain = tar_of(&[file("first", "1"), file("last", "2")]);
    let mut long = zstd::Encoder::new(Vec::new(), 1).unwrap();
    long.window_log(31).unwrap();
    long.write_all(&plain).unwrap();
    let xz = |bytes: &[u8]| liblzma::encode_all(bytes, 0).unwrap();
    let (start, end) = plain.split_at(1024);
    for bytes in [[zstd(start), zstd(end)].concat(), [xz(start), xz(end)].concat(), long.finish().unwrap()] {
        let s = Space::new();
        s.write("cut", &bytes[..bytes.len() - 3]);
        declare(&s, "cut", "");
        s.drv("realise a").fails().says("the archive is cut short");
        assert_only_the_download_is_stored(&s);

        s.write("whole", bytes);
        declare(&s, "whole", "");
        s.drv("realise a").ok();
        assert_eq!(s.read("result/first") + &s.read("result/last"), "12");
    }
}

#[test]
fn a_zip_keeps_its_symlinks_and_modes() {
    let s = Space::new();
    let options = zip::write::SimpleFileOptions::default();
    let mut zip = zip::ZipWriter::new(std::fs::File::create(s.path("a.zip")).unwrap());
    zip.add_symlink("link", "bin/run", options).unwrap();
    zip.start_file("bin/run", options.unix_permissions(0o755)).unwrap();
    zip.write_all(b"#!x").unwrap();
    zip.finish().unwrap();
    declare(&s, "a.zip", "");
    sh(s.dir(), "mkdir -p same/bin; cd same; printf '#!x' > bin/run; chmod +x bin/run; ln -s bin/run link");
    assert_eq!(described(s.drv("realise a").ok().path()), described(s.path("same")));
}

#[test]
fn an_entry_that_no_tree_can_hold_is_refused_by_name() {
    let s = Space::new();
    let kept = s.write("outside/kept", "mine").display().to_string();
    let outside = s.path("outside").display().to_string();
    let absolute = format!("{outside}/new");
    let climbing = "../../../../outside/new";
    for (name, members, why) in [
        (climbing, vec![file(climbing, "x")], "it leads outside the tree"),
        (&absolute, vec![file(&absolute, "x")], "it leads outside the tree"),
        ("l/new", vec![link(EntryType::Symlink, "l", &outside), file("l/new", "x")], "`l/new` lies under `l`"),
        ("hard", vec![link(EntryType::Link, "hard", &kept)], "it is a hard link"),
        ("null", vec![header(EntryType::Char, 0o666, "null", "", 0)], "it is a device"),
        ("pipe", vec![header(EntryType::Fifo, 0o666, "pipe", "", 0)], "it is a device or a named pipe"),
    ] {
        s.write("a.tar", tar_of(&members));
        declare(&s, "a.tar", "");
        s.drv("realise a").fails().says(format!("entry `{name}` is refused: {why}"));
        assert_only_the_download_is_stored(&s);
    }

    // A file in a symlink's place replaces the link, as in GNU tar.
    s.write("a.tar", tar_of(&[link(EntryType::Symlink, "l", &kept), file("l", "new")]));
    declare(&s, "a.tar", "");
    s.drv("realise a").ok();
    assert_eq!(s.read("result/l"), "new");
    assert_eq!(sh(&outside, "ls; cat kept"), "kept\nmine");
}

/// Makes a zip from names, Unix modes and contents. The writer cannot write odd modes, so they are set afterwards.
fn zip_of(members: &[(&str, u32, &str)]) -> Vec<u8> {
    const MODE_IN_CENTRAL_HEADER: usize = 40;
    let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, _, text) in members {
        zip.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(text.as_bytes()).unwrap();
    }
    let mut bytes = zip.finish().unwrap().into_inner();
    let headers = Vec::from_iter(memchr::memmem::find_iter(&bytes, b"PK\x01\x02"));
    for (header, (_, mode, _)) in headers.into_iter().zip(members) {
        bytes[header + MODE_IN_CENTRAL_HEADER..][..2].copy_from_slice(&mode.to_le_bytes()[..2]);
    }
    bytes
}

fn deb_of(members: &[Vec<u8>]) -> Vec<u8> {
    let part = |name: &str, bytes: &[u8]| {
        let header = format!("{name:16}{:<12}{:<6}{:<6}{:<8}{:<10}`\n", 0, 0, 0, 644, bytes.len());
        [header.as_bytes(), bytes].concat()
    };
    let parts =
        [part("debian-binary", b"2.0\n"), part("control.tar", &tar_of(&[])), part("data.tar", &tar_of(members))];
    [b"!<arch>\n".to_vec(), parts.concat()].concat()
}

#[test]
fn a_zip_or_a_deb_puts_nothing_outside_the_tree_either() {
    const FILE: u32 = 0o100644;
    let s = Space::new();
    let kept = s.write("outside/kept", "mine").display().to_string();
    let outside = s.path("outside").display().to_string();
    let absolute = format!("{outside}/new");
    let climbing = "../../../../outside/new";
    let through_link = [link(EntryType::Symlink, "l", &outside), file("l/new", "x")];
    for (name, archive, why) in [
        (climbing, zip_of(&[(climbing, FILE, "x")]), "it leads outside the tree"),
        (&absolute, zip_of(&[(&absolute, FILE, "x")]), "it leads outside the tree"),
        ("l/new", zip_of(&[("l", 0o120777, &outside), ("l/new", FILE, "x")]), "`l/new` lies under `l`"),
        ("null", zip_of(&[("null", 0o020666, "")]), "it is a device"),
        ("disk", zip_of(&[("disk", 0o060666, "")]), "it is a device"),
        (climbing, deb_of(&[file(climbing, "x")]), "it leads outside the tree"),
        (&absolute, deb_of(&[file(&absolute, "x")]), "it leads outside the tree"),
        ("l/new", deb_of(&through_link), "`l/new` lies under `l`"),
        ("hard", deb_of(&[link(EntryType::Link, "hard", &kept)]), "it is a hard link"),
    ] {
        s.write("a", archive);
        declare(&s, "a", "");
        s.drv("realise a").fails().says(format!("entry `{name}` is refused: {why}"));
        assert_only_the_download_is_stored(&s);
    }
    assert_eq!(sh(&outside, "ls; cat kept"), "kept\nmine");
}

#[test]
fn a_deb_loses_its_devices_and_set_id_bits() {
    let s = Space::new();
    let odd = [(EntryType::Char, 0o666, "null"), (EntryType::Fifo, 0o666, "pipe"), (EntryType::Regular, 0o6755, "su")];
    s.write("a", deb_of(&odd.map(|(kind, mode, name)| header(kind, mode, name, "", 0))));
    declare(&s, "a", "");
    assert_eq!(sh(s.drv("realise a").ok().path(), "stat -c '%n %a' *"), "su 555\n");
}

#[test]
fn too_much_strip_is_told() {
    let s = Space::new();
    s.write("a.tar", tar_of(&[file("README", "1"), file("top/x", "2")]));
    declare(&s, "a.tar", "strip = 1");
    s.drv("realise a").ok().says("`strip = 1` leaves out files such as `README`");
    declare(&s, "a.tar", "strip = 2");
    s.drv("realise a").fails().says("`strip = 2` leaves nothing").says("hint: lower `strip`");
}

#[test]
fn a_therock_artifact_is_flattened() {
    let s = Space::new();
    let script = "mkdir -p core/a/stage/lib math/b/stage/lib flat/lib
        printf 'core/a/stage\nmath/b/stage\nunbuilt/stage\n' > artifact_manifest.txt
        for lib in core/a/stage/lib flat/lib; do echo a > $lib/liba.so.1; ln -s liba.so.1 $lib/liba.so; done
        echo early > core/a/stage/lib/both
        for lib in math/b/stage/lib flat/lib; do echo late > $lib/both; ln core/a/stage/lib/liba.so.1 $lib/hard; done
        tar -czf a.tgz --format=pax artifact_manifest.txt core/a/stage/lib math/b/stage/lib";
    sh(s.dir(), script);
    declare(&s, "a.tgz", "format = 'therock'");
    assert_eq!(described(s.drv("realise a").ok().path()), described(s.path("flat")));
}

/// These are the literal vectors for an object's hash, without references and with one.
#[test]
fn a_known_tree_has_its_known_store_path() {
    let s = Space::new();
    let script = "mkdir -p t/bin t/empty u; printf 1 > u/a; cd t
        printf '#!x' > bin/x; chmod +x bin/x; ln -s bin/x link; printf abc > text; tar -cf ../t.tar .";
    sh(s.dir(), script);
    declare(&s, "t.tar", "[source.b]\npath = '../u'\nruntime = ['a']");
    for (name, known) in [("a", "89tbckou91bi92vkhk5tv73c7jiq27do-a"), ("b", "48e2kuaq497tiepbeva9ecrfs1vv7kv3-b")] {
        assert_eq!(s.drv("realise").arg(name).ok().path().file_name().unwrap(), known);
    }
}

#[test]
fn large_equal_files_take_their_room_once_in_the_store_and_in_exports() {
    let s = Space::new();
    let script = "mkdir -p in/bin; cd in; head -c 300000 /dev/urandom > tool; ln tool bin/linked; cp tool bin/copied
        echo same > small; ln small bin/small; tar -cf ../a.tar .";
    sh(s.dir(), script);
    declare(&s, "a.tar", "");
    let stored = s.drv("realise a").ok().path();
    s.drv("export a -o out.tar.gz").ok();
    s.drv("export a --format dir -o copied").ok();
    sh(s.dir(), "mkdir untarred; tar -xzf out.tar.gz -C untarred");
    for tree in [stored, s.path("untarred"), s.path("copied")] {
        let inodes = |files: &str| sh(&tree, &format!("stat -c %i {files} | sort -u | wc -l"));
        assert_eq!(inodes("tool bin/linked bin/copied"), "1\n", "{tree:?}");
        assert_eq!(inodes("small bin/small"), "2\n", "{tree:?}");
        assert_eq!(described(&tree), described(s.path("in")));
    }
    s.drv("export a --format oci -o image").ok();
    let image_bytes: u64 = sh(s.dir(), "cat image/blobs/sha256/* | wc -c").trim().parse().unwrap();
    assert!(image_bytes < 400_000, "{image_bytes}");
    s.drv("verify").ok();
}
