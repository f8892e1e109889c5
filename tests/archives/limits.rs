//! Bombs are refused under a cap on memory, processor time and file size.

use std::os::unix::process::CommandExt;
use std::process::Stdio;

use nix::sys::resource::{Resource, setrlimit};

use super::*;

const MIB: u64 = 1 << 20;
const CAPS: &[(Resource, u64)] =
    &[(Resource::RLIMIT_DATA, 384 * MIB), (Resource::RLIMIT_CPU, 20), (Resource::RLIMIT_FSIZE, 64 * MIB)];

fn capped(drv: Drv) -> Output {
    let mut command = drv.command();
    // SAFETY: `setrlimit` is one system call, which is safe between fork and exec.
    unsafe { command.pre_exec(move || Ok(CAPS.iter().try_for_each(|&(what, cap)| setrlimit(what, cap, cap))?)) };
    Output::of(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
}

#[track_caller]
fn refusal(bomb: &[u8], more: &str, settings: &[(&str, &str)]) -> Output {
    let s = Space::new();
    s.write("bomb", bomb);
    declare(&s, "bomb", more);
    let output = capped(settings.iter().fold(s.drv("realise a"), |drv, (name, value)| drv.env(name, value)));
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    assert_only_the_download_is_stored(&s);
    output
}

/// Compressed streams can be joined, so a terabyte takes no time to make.
fn repeated(part: &[u8], times: usize) -> Vec<u8> {
    [zstd(part).repeat(times), zstd(&[0; 1024])].concat()
}

#[test]
fn a_claim_past_the_default_limits_is_refused_at_once() {
    let huge = [zstd(&header(EntryType::Regular, 0o644, "huge", "", 2 << 40)), repeated(&vec![0; 1 << 24], 999)];
    refusal(&huge.concat(), "", &[])
        .says("1.0 TiB; `limits.unpacked_size` in the settings or `DRV_LIMIT_UNPACKED_SIZE`");
    let sparse = member(EntryType::XHeader, "pax", "37 GNU.sparse.realsize=9000000000000\n");
    refusal(&tar_of(&[sparse, file("holes", "0\n")]), "", &[]).says("`limits.unpacked_size`");
    refusal(&tar_of(&[file(&"d/".repeat(300), "")]), "", &[]).says("the limit of 256; `limits.path_depth`");

    let attributes = [zstd(&header(EntryType::XHeader, 0o644, "pax", "", 8 << 30)), repeated(&vec![0; 1 << 24], 512)];
    refusal(&attributes.concat(), "", &[]).says("more than 4 MiB");
    refusal(&repeated(&file(&("./".repeat(1 << 20) + "x"), ""), 9999), "", &[]).says("longer than any path");
    let manifest = file("artifact_manifest.txt", &"a\n".repeat(1 << 20));
    refusal(&tar_of(&[manifest]), "format = 'therock'", &[]).says("longer than 64 KiB");
}

#[test]
fn a_bomb_stops_at_the_limit_on_size() {
    let zeros = "\0".repeat(4_000_000);
    let links = (0..99).map(|number| link(EntryType::Link, &format!("link{number}"), "big"));
    let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    let options = zip::write::SimpleFileOptions::default();
    zip.start_file("big", options).unwrap();
    std::io::Write::write_all(&mut zip, zeros.as_bytes()).unwrap();
    for number in 0..99 {
        zip.shallow_copy_file("big", &number.to_string()).unwrap();
    }
    for bomb in [
        repeated(&file("big", &zeros), 99_999),
        repeated(zeros.as_bytes(), 99_999),
        repeated(&member(EntryType::XGlobalHeader, "global", &zeros), 99_999),
        tar_of(&[file("big", &zeros), links.collect::<Vec<_>>().concat()]),
        zip.finish().unwrap().into_inner(),
    ] {
        refusal(&bomb, "", &[("DRV_LIMIT_UNPACKED_SIZE", "20M")]).says("`limits.unpacked_size`");
    }
}

#[test]
fn a_bomb_stops_at_the_limit_on_entries() {
    let implied: Vec<_> =
        (0..500).map(|number| link(EntryType::Symlink, &format!("{number}{}", "/d".repeat(200)), ".")).collect();
    for bomb in [repeated(&file("empty", "").repeat(9999), 99_999), tar_of(&implied)] {
        refusal(&bomb, "", &[("DRV_LIMIT_ENTRIES", "1000")]).says("the limit of 1000; `limits.entries`");
    }
}

#[test]
fn the_setting_that_a_refusal_names_raises_the_limit() {
    let s = Space::new();
    s.write("a.tar", tar_of(&[file(&("d/".repeat(300) + "x"), "deep")]));
    declare(&s, "a.tar", "");
    s.drv("realise a").fails().says("`DRV_LIMIT_PATH_DEPTH`");
    s.drv("realise a").env("DRV_LIMIT_PATH_DEPTH", "400").ok();
    assert_eq!(s.read(format!("result/{}x", "d/".repeat(300))), "deep");
}

#[test]
fn a_patch_past_its_limit_is_refused() {
    let s = Space::new();
    s.write("a.tar", tar_of(&[file("f", &"1\n".repeat(9999))]));
    let delta = "diff --git a/f b/f\nindex 1..2 100644\nGIT binary patch\nliteral 99999999999\nHcmV?d00001\n\n";
    for patch in [delta, "--- a/f\n+++ b/f\n@@ -1,2 +1,2 @@\n-1\n+2\n 1\n", &"\n".repeat(9999)] {
        s.write("derivations/x.patch", patch);
        declare(&s, "a.tar", "patches = ['./x.patch']");
        s.drv("realise a").env("DRV_LIMIT_PATCH_SIZE", "5k").fails().says("`limits.patch_size`");
    }
}
