//! Literal ids and record keys for every kind. When one changes, every store and cache misses.

use super::*;
use crate::tree::{File, Hash, TreePath};

/// Each line has the kind of one of the `samples`, and the short forms of its id and its record key.
const KNOWN: &str = "\
fetch 4g4jukc50v7o8gf5l9rp9nf7ppua8f80 84duq53j0i3alkgrl7068o3fco8bp6nr
fetch 0t7u56msenbdealeo3peutmto4jkpek1 jrvucpob3jr6e6igp7eti4ndt74mirg6
fetch-tree 5iq5dv4opqejek11uohqd9hh3o8i3ldg f1m08ijd3tbe87e6rcb289t0oie4tp32
git hjkb09ts6o82kracfingfkaehgun1fn7 4j4d4d1l4ncera5am9b2v2l8tevc2g7b
git 0vk5cq46mpgu3lb3tmlcq6rsogtneju2 m1a1q1cm0kkonmmb5scf272utdov0tl9
git 5ou5soadms281jlkjnrt7nhf765aml5l 5junbdhpdbmckg6tuobit311co4fqfg7
image bo92ifpid99q3ckibrqascrnpvh340fb citqf2e7ddql9og0rj0lgh2o0ohabesc
path itcp8motn3bspaek81e69dpiem89f9ai 9i34mch33n19tlutlt5omh6s48fldut3
unpack e8106g98m3ig79pead74trbtanjepc0q ekoovn5701h6ht2rnruqigcqa8frpjac
unpack rbkha6o6tnhaqgfs1eqs05o4u5qfnauq l5qq8ilomtfdamhc8efqd38ok8b16kjs
select ha1j474ka3uo19l5l638ud7ipbalh3gn 5lg15rj6jdaapqmu3d91dto3t3tg1f09
files bjtqogc8svvo11pabggin31jra6ge2vh fqs51fcmoj156c8do6dctrcbscokq4hs
patches qa8in4pi7dvrub72fshsh9scdhghq3rd q3o4jjbtu05sl17tfv6si1d430jp29pm
patch 7eedh4ct76378pokaaf3rkcnnv1imq9l j9ik3ill4cldo2j9limgmt363p8dieh1
toolchain lfah56m4dot8ho6c5a32uourvt47u3ro 5r67noi5umi71fr6p1l7eu7kgcb66mg8
build ve8dgrt4uq0kjuttqvfdj31p7ls961cr c70updh35ejtl3it4srqnsnri026avc6
build oh305mra39q5ee39an2jp070cbulscg0 9rees883onecjulp7hfm6v4jq1r95he5
merge kro7oki1s384gkn7207ce987kna5cppf a1qk86tjqq4ffnbg2thhveg81nm6crrs
";

/// Returns samples of every kind. `label` goes into every attribute that must not be hashed.
fn samples(label: &str) -> Vec<(Action, Vec<Role>)> {
    let sha256 = "a".repeat(64);
    let sha512 = "b".repeat(128);
    let pin = Pin::parse(Some(&sha256), None).unwrap();
    let both = Pin::parse(Some(&sha256), Some(&sha512)).unwrap();
    let size = Some(label.len() as u64);
    let download = || Download { urls: vec![label.into()], file_name: label.into(), size, pool: None };
    let git = |submodules| Action::Git(Git { url: label.into(), rev: "c".repeat(40), submodules });
    let path = || TreePath::parse("a/b").unwrap();
    let plain = Build { script: "make".into(), hints: Hints { memory: size, ..Hints::default() }, ..Build::default() };
    let full = Build {
        prefix: "/usr".into(),
        env: [("a".into(), "1".into())].into(),
        params: [("b".into(), "2".into())].into(),
        writable: ["src".into()].into(),
        host_libraries: ["libz.so.1".into()].into(),
        allow_absolute_runpaths: true,
        ..plain.clone()
    };
    let tree_hash = sha256.parse().unwrap();
    let unpack = Unpack { strip: 1, ..Unpack::default() };
    let merge = Merge { include: ["lib/**".into()].into(), exclude: ["*.a".into()].into(), ..Merge::default() };
    vec![
        (Action::Fetch { pin, download: download() }, vec![]),
        (Action::Fetch { pin: both, download: download() }, vec![]),
        (Action::FetchTree { tree_hash, download: download(), unpack }, vec![]),
        (git(Submodules::None), vec![]),
        (git(Submodules::All), vec![]),
        (git(Submodules::Only(["y".into(), "x".into()].into())), vec![]),
        (Action::Image(Image { repository: label.into(), digest: pin }), vec![]),
        (Action::Local(Local { path: label.into(), tree: File::of(b"abc", false).into(), embedded: None }), vec![]),
        (Action::Unpack(Unpack::default()), vec![Role::Archive]),
        (Action::Unpack(Unpack { strip: 0, format: Format::TheRock }), vec![Role::Archive, Role::Runtime]),
        (Action::Select(path()), vec![Role::Base]),
        (Action::Files(vec![path()]), vec![Role::File(0)]),
        (Action::Patches(vec![PatchFile { name: "1.patch".into(), path: path() }]), vec![Role::Patch(0)]),
        (Action::Patch, vec![Role::Base, Role::Patches]),
        (Action::Toolchain, vec![Role::Package(0), Role::Package(1)]),
        (Action::Build(plain.into()), vec![Role::Toolchain]),
        (Action::Build(full.into()), vec![Role::Toolchain, Role::Input("src".into()), Role::Dep, Role::Dep]),
        (Action::Merge(merge), vec![Role::From, Role::Prefer(0)]),
    ]
}

#[test]
fn ids_and_record_keys_are_the_known_ones_whatever_the_labels() {
    let step = Graph::default().add(Derivation::new("input", Action::Toolchain, Vec::new()));
    for label in ["one", "another"] {
        let lines = samples(label).into_iter().map(|(action, roles)| {
            let inputs = roles.into_iter().map(|role| Input { role, step }).collect();
            let about = About { description: Some(label.into()), version: Some(label.into()), ..About::default() };
            let derivation = Derivation { about, origin: label.into(), ..Derivation::new(label, action, inputs) };
            let shape = derivation.shape(|_| Some(Hash([7; 32]))).unwrap();
            format!("{} {} {}\n", shape.kind, shape.id().short(), shape.key().short())
        });
        assert_eq!(lines.collect::<String>(), KNOWN);
    }
}

#[test]
fn the_version_of_a_kind_changes_its_record_keys_but_not_its_ids() {
    for (action, _) in samples("label") {
        let version = action.version();
        let shape = Derivation::new("sample", action, Vec::new()).shape(|_| None).unwrap();
        assert_eq!(shape.version, version, "{}", shape.kind);
        let raised = Shape { version: version + 1, ..shape.clone() };
        assert_eq!(raised.id(), shape.id(), "{}", shape.kind);
        assert_ne!(raised.key(), shape.key(), "{}", shape.kind);
    }
}

#[test]
fn an_action_can_be_made_again_from_its_shape() {
    let shape = |action| Derivation::new("sample", action, Vec::new()).shape(|_| None).unwrap();
    let test = |purpose| Action::Build(Build { purpose, ..Build::default() }.into());
    let components = DebianSource::Components { names: vec!["doc".into()], in_top_dir: true };
    let debian = [components, DebianSource::Packaging, DebianSource::DiffSeries].map(Action::DebianSource);
    let actions = samples("label").into_iter().map(|(action, _)| action);
    for action in actions.chain(debian).chain([test(Purpose::Test), test(Purpose::GpuTest)]) {
        let original = shape(action);
        assert_eq!(original.action(None).map(shape), (original.kind != "path").then_some(original));
    }
}

#[test]
fn simple_patches_keep_the_record_key_of_version_1() {
    let step = Graph::default().add(Derivation::new("input", Action::Toolchain, Vec::new()));
    let inputs = [Role::Base, Role::Patches].map(|role| Input { role, step }).into();
    let simple = Derivation { has_simple_patches: true, ..Derivation::new("simple", Action::Patch, inputs) };
    assert_eq!(simple.shape(|_| Some(Hash([7; 32]))).unwrap().key().short(), "20rg5b3uap3rfnq4n3pgjriasg6rosi6");
}

#[test]
fn a_missing_lock_entry_leaves_its_dependants_without_an_id() {
    let mut graph = Graph::default();
    let step = graph.add(Derivation::new("unlocked", Action::Unlocked { kind: "toolchain" }, Vec::new()));
    let after = graph.add(Derivation::new("after", Action::Patch, vec![Input { role: Role::Base, step }]));
    assert_eq!([graph.id(step), graph.id(after)], [None, None]);
}

#[test]
fn a_pin_is_the_same_in_every_spelling() {
    let hex = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    let mut hasher = PinHasher::sha256();
    hasher.update(b"abc");
    let pin = hasher.finish();
    for text in [hex, &format!(" {}\r", hex.to_uppercase()), "sha256-ungWv48Bz+pBQUDeXa4iI7ADYaOWF3qctBD/YfIAFa0="] {
        assert_eq!(Pin::parse(Some(text), None).unwrap(), pin, "{text}");
    }
    assert!(Pin::parse(Some(&hex[2..]), None).is_err() && Pin::parse(None, Some(hex)).is_err());
}
