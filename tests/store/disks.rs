//! Disks that are full, that lose power, or that are somewhere else.

use super::*;

/// A mounted file system, with a store on it.
struct Disk(Space);

impl Disk {
    fn new(mount: &str) -> Self {
        let s = Space::new();
        let cannot = "this test cannot run here: it needs root, loop devices, and this file system with its mkfs";
        sh(s.dir(), &format!("mkdir disk; {mount} disk || {{ echo '{cannot}'; exit 1; }}"));
        let store = s.path("disk/store");
        Self(s.with_store(store))
    }

    fn ext4(options: &str) -> Self {
        Self::new(&format!("truncate -s 32M image; mkfs.ext4 -q -m0 -b4096 {options} image; mount -o loop image"))
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        _ = std::process::Command::new("umount").arg(self.0.path("disk")).status();
    }
}

/// `fill` takes all that is left of the disk.
fn survives_being_full(Disk(s): &Disk, fill: &str) {
    let names: Vec<_> = (0..100).map(|nth| format!("s{nth}")).collect();
    sources(s, &names.iter().map(String::as_str).chain(["huge"]).collect::<Vec<_>>());
    for name in &names {
        s.write(format!("sources/{name}/x"), noise(name, 20_000));
    }
    for nth in 0..2000 {
        s.write(format!("sources/huge/{nth}"), noise(nth, 20_000));
    }
    s.drv(format!("realise {} --no-link", names.join(" "))).ok();
    s.drv("keep s0").ok();

    let before = du(s);
    s.drv("realise huge").fails().says("No space left").says(format!("mounted at `{}`", s.path("disk").display()));
    assert!(du(s) < before + 500_000, "{before} grew to {}", du(s));

    sh(s.path("disk"), &format!("{fill} 2>/dev/null || true"));
    s.write("sources/s1/x", "changed");
    s.drv("realise s1").fails().says("mounted at");
    sh(s.path("disk"), &format!("{fill} 2>/dev/null || true"));
    s.drv("gc --dry-run").ok();
    s.drv("gc").ok();
    assert_eq!(objects(s), "s0");
    s.drv("realise s1").ok();
    assert_sound_and_collectable(s);
}

const BYTES: &str = "for size in 1M 4k; do dd if=/dev/zero bs=$size >> filler || sync -f .; done";
const INODES: &str = "seq 2000 | xargs touch";

#[test]
#[ignore = "needs root, loop devices and mkfs.ext4"]
fn out_of_bytes_on_ext4() {
    survives_being_full(&Disk::ext4(""), BYTES);
}

#[test]
#[ignore = "needs root, loop devices and mkfs.ext4"]
fn out_of_inodes_on_ext4() {
    survives_being_full(&Disk::ext4("-N 1000"), INODES);
}

#[test]
#[ignore = "needs root"]
fn out_of_bytes_on_tmpfs() {
    survives_being_full(&Disk::new("mount -t tmpfs -o size=16M tmpfs"), BYTES);
}

#[test]
#[ignore = "needs root, loop devices and mkfs.xfs"]
fn a_large_local_file_shares_its_blocks_with_the_store_but_not_its_fate() {
    let Disk(s) = &Disk::new("truncate -s 300M image; mkfs.xfs -q image; mount -o loop image");
    s.write("derivations/r.toml", "source.a.path = '../disk/a'");
    let bytes = noise("large", 20 << 20);
    s.write("disk/a/large", &bytes);
    let stored = s.drv("realise a").ok().path().join("large");
    assert!(sh(s.dir(), "filefrag -v disk/a/large").contains("shared"));
    sh(s.dir(), "echo edited | dd of=disk/a/large conv=notrunc");
    assert!(fs_err::read(stored).unwrap() == bytes);
    s.drv("verify").ok();
}

/// The disk afterwards is a copy of the image as the kernel has written it so far.
fn cut_power(Disk(s): &Disk) {
    sh(s.dir(), "cp image after; umount disk; mount -o loop after disk");
}

fn many_files(s: &Space) -> impl Fn() {
    sources(s, &["a"]);
    for nth in 0..200 {
        s.write(format!("sources/a/{nth}"), noise(nth, 5000));
    }
    || _ = sh(s.dir(), "diff -r sources/a result/")
}

#[test]
#[ignore = "needs root, loop devices and mkfs.ext4"]
fn a_power_cut_that_empties_a_registered_object_is_found_before_use() {
    let disk @ Disk(s) = &Disk::ext4("");
    let assert_right = many_files(s);
    s.drv("realise a").ok();
    // The worst case: the index and all names reach the disk, and no contents do.
    sh(s.store(), "sync index.sqlite index.sqlite-wal");
    cut_power(disk);
    assert_eq!(sh(s.dir(), "find result/ -type f -empty | wc -l").trim(), "200");

    assert_eq!(rebooted(s, "realise a --json").built(), ["a"]);
    assert_right();
    rebooted(s, "verify --repair");
    assert_sound_and_collectable(s);
}

#[test]
#[ignore = "needs root, loop devices and mkfs.ext4"]
fn a_power_cut_cannot_bring_back_the_row_of_a_collected_object() {
    let disk @ Disk(s) = &Disk::ext4("");
    let assert_right = many_files(s);
    s.drv("realise a --no-link").ok();
    let index = rusqlite::Connection::open(s.store().join("index.sqlite")).unwrap();
    index.execute("UPDATE object SET boot = NULL", []).unwrap();
    drop(index);
    sh(s.store(), "sync -f .");
    s.drv("gc").ok();
    s.drv("realise a").ok();
    cut_power(disk);
    assert_eq!(sh(s.dir(), "find result/ -type f -empty | wc -l").trim(), "200");

    assert_eq!(rebooted(s, "realise a --json").built(), ["a"]);
    assert_right();
}

#[test]
#[ignore = "needs root, loop devices and mkfs.ext4"]
fn a_power_cut_in_a_new_store_leaves_one_that_works() {
    let disk @ Disk(s) = &Disk::ext4("");
    let assert_right = many_files(s);
    s.drv("realise a").ok();
    cut_power(disk);
    rebooted(s, "realise a");
    assert_right();
    rebooted(s, "verify");
}

#[test]
#[ignore = "needs root, loop devices and mkfs.ext4"]
fn a_link_on_another_disk_has_its_root_after_a_power_cut() {
    let disk @ Disk(s) = &Disk::ext4("");
    sources(s, &["a"]);
    s.write("sources/a/x", "a");
    s.drv("realise a").ok();
    cut_power(disk);
    assert_eq!(rebooted(s, "roots --json").json()[0]["kind"], "link");
}

/// Mounting NFS takes a server and a kernel module, so the C library is made to say that it is one.
#[test]
fn a_store_on_nfs_is_refused() {
    let s = Space::new();
    let lie = |name| format!("int {name}(const char *path, long *found) {{ *found = 0x6969; return 0; }}\n");
    s.write("nfs.c", lie("statfs") + &lie("statfs64"));
    sh(s.dir(), "cc -shared -fPIC -o nfs.so nfs.c");
    s.drv("gc").env("LD_PRELOAD", s.path("nfs.so")).fails().says("is on NFS").says("`file://` cache");
    assert_eq!(entries(&s, "."), BTreeSet::new());
}
