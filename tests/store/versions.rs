//! Stores and files that an earlier or a later drv wrote.

use super::*;

fn store_with_a_keep() -> Space {
    let s = Space::new();
    sources(&s, &["a"]);
    s.write("sources/a/x", "a");
    s.drv("keep a").ok();
    s
}

fn only_file_in(s: &Space, dir: &str) -> PathBuf {
    let names = entries(s, dir);
    assert_eq!(names.len(), 1);
    s.store().join(dir).join(names.first().unwrap())
}

fn with_checksum(body: &[u8]) -> Vec<u8> {
    [body, blake3::hash(body).as_bytes()].concat()
}

#[test]
fn a_store_from_a_newer_drv_is_refused_untouched() {
    let s = store_with_a_keep();
    s.write("store/format", "99\n");
    let state = || sh(s.store(), "find . -printf '%p %s %C@\\n' | sort");
    let before = state();
    for command in ["realise a", "gc", "verify --repair"] {
        s.drv(command).fails().says("has format 99").says("upgrade drv");
    }
    assert_eq!(state(), before);
}

#[test]
fn an_older_format_is_raised_when_the_store_is_opened() {
    let s = store_with_a_keep();
    let current = s.read("store/format");
    s.write("store/format", "0\n");
    assert_eq!(s.drv("realise a --json").ok().built(), [""; 0]);
    assert_eq!(s.read("store/format"), current);
}

#[test]
fn an_index_with_a_later_migration_is_refused_and_not_discarded() {
    let s = store_with_a_keep();
    let open = || rusqlite::Connection::open(s.store().join("index.sqlite")).unwrap();
    open().execute_batch("CREATE TABLE later (fact); PRAGMA user_version = 99").unwrap();
    for command in ["realise a", "verify --repair"] {
        s.drv(command).fails().says("index.sqlite` has version 99").says("upgrade drv");
    }
    open().execute_batch("SELECT fact FROM later").unwrap();
}

#[test]
fn a_record_or_root_of_a_later_version_is_neither_skipped_nor_dropped() {
    let later = with_checksum(b"drv version 2\nwith a new field");
    for dir in ["records", "roots"] {
        let s = store_with_a_keep();
        let file = only_file_in(&s, dir);
        fs::write(&file, &later).unwrap();
        sh(s.store(), "rm index.sqlite*");
        for command in ["gc", "verify --repair"] {
            s.drv(command).fails().says("has version 2").says("upgrade drv");
        }
        assert_eq!(fs::read(&file).unwrap(), later);
        assert_eq!(objects(&s), "a");
    }
}

#[test]
fn records_and_roots_are_written_as_the_first_release_reads_them() {
    let s = store_with_a_keep();
    let index = rusqlite::Connection::open(s.store().join("index.sqlite")).unwrap();
    let column = |name| index.query_row("SELECT * FROM record", [], |row| row.get::<_, Vec<u8>>(name)).unwrap();
    let key = column("key");
    let object = column("object");
    let name = b"\x01\0\0\0\0\0\0\0a";
    let none = 0u64.to_le_bytes();
    let one = 1u64.to_le_bytes();

    let record = [&key[..], &object, name, b"\x01", &none].concat();
    assert_eq!(fs::read(only_file_in(&s, "records")).unwrap(), with_checksum(&record));
    let root = [&b"\x01\0\0\0"[..], name, &object, b"\0", &one, &object, &none].concat();
    assert_eq!(fs::read(only_file_in(&s, "roots")).unwrap(), with_checksum(&root));
}
