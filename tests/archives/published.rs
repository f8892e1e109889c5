//! What real projects' tarballs hold besides plain files.

use super::*;

#[test]
fn a_set_id_bit_is_dropped_and_a_git_lfs_pointer_is_named() {
    let s = Space::new();
    let pointer = format!("version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize 9\n", sha256("weights"));
    s.write("a.tar", tar_of(&[header(EntryType::Regular, 0o2755, "configure", "", 0), file("model.bin", &pointer)]));
    declare(&s, "a.tar", "");
    let output = s.drv("realise a").ok();
    output.says("bits, which are dropped: `configure`").says("with `[fetch]`: `model.bin`");
    assert_eq!(sh(output.path(), "stat -c %a configure"), "555\n");
}

#[test]
#[ignore = "needs lzip"]
fn lzip_is_read_with_all_its_members_and_its_checksum() {
    let s = Space::new();
    sh(s.dir(), "mkdir tree; seq 300000 > tree/numbers; tar -C tree -c . | lzip -0 --member-size=100kB > a.tar.lz");
    declare(&s, "a.tar.lz", "");
    assert_eq!(described(s.drv("realise a").ok().path()), described(s.path("tree")));

    let mut bytes = std::fs::read(s.path("a.tar.lz")).unwrap();
    let checksum = bytes.len() - 20;
    bytes[checksum] ^= 1;
    s.write("a.tar.lz", bytes);
    declare(&s, "a.tar.lz", "");
    s.drv("realise a").fails();
}
