//! Files that a hostile cache might hold, written from `docs/cache-format.md` and with none of drv's code.

use data_encoding::{BASE32_DNSSEC, BASE64, HEXLOWER};
use ring::signature::Ed25519KeyPair;
use serde::Serialize;

use super::*;

type Hash = [u8; 32];
/// A record's key, object, name, signer and signature.
type Record = (Hash, Hash, String, String, Vec<u8>);

fn encode(value: impl Serialize) -> Vec<u8> {
    bincode::serde::encode_to_vec(value, bincode::config::legacy()).unwrap()
}

fn hash(bytes: &[u8]) -> Hash {
    blake3::hash(bytes).into()
}

fn tagged(tag: &str, value: impl Serialize) -> Hash {
    blake3::derive_key(tag, &encode(value))
}

fn compress(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

fn record(member: &Member, name: &str) -> (PathBuf, Record) {
    let read = |path: PathBuf| {
        let bytes = zstd::decode_all(fs::File::open(&path).unwrap()).unwrap();
        (path, bincode::serde::decode_from_slice::<Record, _>(&bytes, bincode::config::legacy()).unwrap().0)
    };
    member.cached("records").into_iter().map(read).find(|(_, record)| record.2 == name).unwrap()
}

/// Writes an object of one file, whose listing says that it holds `listed`, whose one chunk claims to be `claimed`, and
/// whose frame inflates to `sent`. Returns the command that tries to pull it.
fn offer(space: &Space, name: &str, [listed, claimed, sent]: [&[u8]; 3]) -> Drv {
    let file = (0u32, hash(listed), listed.len() as u64, false);
    let listing = encode((2u64, (0u32, "", 2u32), (1u32, name, file)));
    let tree = tagged("drv tree 1", (2u32, tagged("drv directory 1", vec![(name, file)])));
    let frames = [compress(&listing), compress(sent)];
    let pack = frames.concat();
    let place = |chunk: &[u8], offset: usize, frame: &[u8]| {
        vec![(hash(chunk), chunk.len() as u32, hash(&pack), pack.len() as u32, offset as u32, frame.len() as u32)]
    };
    let listing = place(&listing, 0, &frames[0]);
    let contents = place(claimed, frames[0].len(), &frames[1]);
    let short = BASE32_DNSSEC.encode(&tagged("drv object 1", (tree, 0u64))[..20]);
    space.write(format!("cache/v1/objects/{short}"), compress(&encode((tree, 0u64, "gift", 0u64, listing, contents))));
    space.write(format!("cache/v1/packs/{}", HEXLOWER.encode(&hash(&pack))), pack);
    space.drv(format!("realise {short}-gift --cache ./cache"))
}

#[test]
fn an_object_written_by_the_specification_is_taken() {
    let space = Space::new();
    offer(&space, "file", [b"text"; 3]).ok();
    assert_eq!(space.read("result/file"), "text");
    space.drv("cache verify ./cache").ok();
}

#[test]
fn a_listing_that_leads_out_of_its_object_is_refused() {
    for name in ["..", "../../../../escaped", "."] {
        let space = Space::new();
        offer(&space, name, [b"text"; 3]).fails().says("has a bad listing");
        assert!(stored(&space).is_empty() && !files(space.dir()).iter().any(|file| file.ends_with("escaped")));
    }
}

#[test]
fn a_pack_that_inflates_past_its_stated_size_is_refused() {
    let space = Space::new();
    offer(&space, "file", [&[0; 4], &[0; 4], &vec![0; 256 << 20]]).fails().says("does not inflate to its stated size");
    offer(&space, "file", [&vec![0; 5 << 20]; 3].map(|bytes| &bytes[..])).fails().says("impossible size");
    assert!(stored(&space).is_empty());
}

#[test]
fn chunks_that_are_sound_but_not_the_listed_files_are_refused() {
    let space = Space::new();
    offer(&space, "file", [b"good", b"evil", b"evil"]).fails().says("has wrong bytes for `file`");
    assert!(space.drv("cache verify ./cache").fails().stdout.contains("has wrong bytes"));
    offer(&space, "file", [b"good", b"longer", b"longer"]).fails().says("do not add up");
    assert!(stored(&space).is_empty());
}

#[test]
fn a_manifest_in_another_objects_place_is_refused() {
    let alice = Member::new("alice");
    alice.push("app tool");
    let [app, tool] = ["app", "tool"].map(|name| alice.path("cache/v1/objects").join(&alice.hash_name(name)[..32]));
    fs::copy(tool, app).unwrap();
    miss(&alice.reader(), "").says("describes another object");
}

#[test]
fn a_forged_record_is_refused() {
    let alice = Member::new("alice");
    alice.push("app tool");
    let (place, mut forged) = record(&alice, "app");
    forged.1 = record(&alice, "tool").1.1;
    fs::write(place, compress(&encode(forged))).unwrap();
    assert_eq!(hash_name(miss(&alice.reader(), "").says("has a false signature")), alice.hash_name("app"));
}

#[test]
fn a_record_moved_to_another_keys_place_is_refused() {
    let alice = Member::new("alice");
    let carol = Member::new("carol");
    alice.push("app tool");
    carol.push("app");
    let (place, own) = record(&alice, "app");
    let of_tool = record(&alice, "tool").1;
    let of_carol = record(&carol, "app").1;
    let rekeyed = (own.0, of_tool.1, own.2, own.3, of_tool.4.clone());
    for (moved, fault) in
        [(of_tool, "belongs elsewhere"), (of_carol, "belongs elsewhere"), (rekeyed, "false signature")]
    {
        fs::write(&place, compress(&encode(moved))).unwrap();
        miss(&alice.reader(), "").says(fault);
    }
}

#[test]
fn a_download_must_meet_its_pin_even_when_a_trusted_key_has_signed_it() {
    let upstream = Space::new();
    let fetch = |name: &str| {
        format!(
            "[fetch.{name}]\nurls = ['file://{}']\nsha256 = '{}'\n",
            upstream.write(name, name).display(),
            sha256(name)
        )
    };
    let alice = Member::with("alice", &(fetch("good") + &fetch("evil")));
    alice.push("good evil");
    let (place, mut lie) = record(&alice, "good");
    let seed = BASE64.decode(alice.read("key").trim().rsplit(':').next().unwrap().as_bytes()).unwrap();
    lie.1 = record(&alice, "evil").1.1;
    lie.4 = Ed25519KeyPair::from_seed_unchecked(&seed)
        .unwrap()
        .sign(&encode(("drv record 1", lie.0, lie.1)))
        .as_ref()
        .into();
    fs::write(place, compress(&encode(lie))).unwrap();
    let bob = alice.reader();
    let fetched = realise(&bob, "good").ok();
    assert_eq!(fs::read_to_string(fetched.says("does not meet the pin").path()).unwrap(), "good");

    // The pin also holds when the store has the false object already, so that nothing is downloaded.
    let carol = alice.reader();
    pull(&carol, "evil");
    assert_eq!(fs::read_to_string(realise(&carol, "good").ok().path()).unwrap(), "good");
}
