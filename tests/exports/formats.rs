//! What each format holds.

use nix::sched::{CpuSet, sched_getcpu, sched_setaffinity};
use nix::unistd::Pid;
use serde_json::json;

use super::*;

const FORMATS: [&str; 9] = ["dir", "tar.zst", "tar.gz", "tar.xz", "therock", "oci", "txz", "nar", "spdx"];

#[test]
fn two_stores_export_the_same_bytes() {
    let (first, second) = (stack(), stack_in(Space::new().unprivileged()));
    for format in FORMATS {
        let arguments = format!("export all --format {format} -o out/{format}");
        first.drv(&arguments).ok();
        second.drv(&arguments).env("TZ", "JST-9").ok();
    }
    assert_eq!(sh(first.dir(), "ls out | wc -l").trim(), FORMATS.len().to_string());
    assert_eq!(described(first.path("out")), described(second.path("out")));
}

#[test]
fn the_number_of_cores_changes_no_byte() {
    let s = Space::new();
    // Enough for several blocks of every codec.
    s.write("tree/large", (0..400).map(|line| sha256([line as u8]).repeat(1000 + line)).collect::<String>());
    s.write("derivations/test.toml", "[source.a]\npath = '../tree'");
    let export = |dir: &str| ["zst", "gz", "xz"].map(|ending| s.drv(format!("export a -o {dir}/a.tar.{ending}")).ok());
    export("all");
    let mut one = CpuSet::new();
    one.set(sched_getcpu().unwrap()).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| sched_setaffinity(Pid::from_raw(0), &one).map(|()| export("one")).unwrap());
    });
    assert_eq!(described(s.path("one")), described(s.path("all")));
}

#[test]
fn a_directory_is_a_writable_copy_that_works_where_it_is_moved() {
    let s = stack_in(Space::new().unprivileged());
    assert_eq!(s.drv("export app --format dir -o copy").ok().path(), s.path("copy"));
    assert_eq!(described(s.path("copy")), prefix(&s, "app"));
    assert_eq!(sh(s.dir(), "find copy ! -perm -200 -o -type f -links +1"), "");
    assert_eq!(sh(s.dir(), "mv copy moved; echo mine >> moved/lib/numbers; ROCM_PATH=moved moved/bin/hello"), "mine\n");
    s.drv("verify").ok();
}

#[test]
fn gnu_tar_reads_a_closure_back() {
    let s = stack();
    let expected = prefix(&s, "app");
    for (arguments, top) in [("app", ""), ("result", ""), ("app --prefix /opt/rocm/", "opt/rocm")] {
        s.drv(format!("export {arguments} -o a.tar.gz --force")).ok();
        sh(s.dir(), "rm -rf out; mkdir out; tar -xf a.tar.gz -C out");
        assert_eq!(described(s.path("out").join(top)), expected);
    }
    s.drv("export app --no-references -o own.tgz").ok();
    let listed = sh(s.dir(), "TZ=UTC tar -tvf own.tgz | tr -s ' '");
    assert_eq!(listed, "drwxr-xr-x 0/0 0 1980-01-02 00:00 bin/\n-rwxr-xr-x 0/0 40 1980-01-02 00:00 bin/hello\n");
}

#[test]
fn a_lone_file_is_exported_under_its_name() {
    let s = Space::new();
    let url = format!("file://{}", s.write("notes.txt", "text").display());
    s.recipe(format!("[fetch.a]\nurls = ['{url}']\nsha256 = '{}'", sha256("text")));
    s.drv("export a --format dir -o out").ok();
    assert_eq!(s.read("out/notes.txt"), "text");
}

#[test]
fn an_artifact_flattens_to_the_object_that_it_was_made_from() {
    let s = stack();
    let object = |name: &str| s.drv("realise").arg(name).ok().path().to_str().unwrap().replace(&format!("-{name}"), "");
    let original = object("all");
    for name in ["all_lib_generic.tar.zst", "all_lib_generic.tar.xz"] {
        s.drv(format!("export all --format therock -o {name}")).ok();
        let source = format!("[source.file]\npath = '../{name}'\n[source.again]\nfrom = 'file'\nformat = 'therock'");
        s.write("derivations/again.toml", source);
        assert_eq!(object("again"), original);
    }
    s.drv("export base --format therock --prefix core/x/stage -o b.tar.gz").ok();
    assert!(sh(s.dir(), "tar -tf b.tar.gz").starts_with("artifact_manifest.txt\ncore/x/stage/lib/\n"));
    assert_eq!(sh(s.dir(), "tar -xOf b.tar.gz artifact_manifest.txt"), "core/x/stage\n");
}

#[test]
#[ignore = "needs zstd and xz"]
fn gnu_tar_reads_the_other_codecs_and_the_slackware_packages() {
    let s = stack();
    let expected = prefix(&s, "all");
    for (ending, flag) in [("tar.zst", "--zstd"), ("tar.xz", "--xz")] {
        s.drv(format!("export all -o a.{ending}")).ok();
        sh(s.dir(), &format!("mkdir {ending}; tar {flag} -xf a.{ending} -C {ending}"));
        assert_eq!(described(s.path(ending)), expected);
    }
    s.drv("export all --format txz -o packages").ok();
    sh(s.dir(), "mkdir root; for package in packages/*.txz; do tar -xJf $package -C root; done");
    assert_eq!(described(s.path("root/opt/rocm")), expected);
    let app = sh(s.dir(), "tar -tJf packages/app-*.txz");
    assert_eq!(app, "./\ninstall/\ninstall/slack-desc\nopt/\nopt/rocm/\nopt/rocm/bin/\nopt/rocm/bin/hello\n");
}

#[test]
fn a_merge_becomes_a_listed_package_for_each_component() {
    let s = stack();
    // The components are realised again when only the merge is left.
    s.drv("realise all").ok();
    s.drv("gc").ok();
    s.drv("export all --format txz -o out").ok();
    let names = sh(s.path("out"), "LC_ALL=C ls");
    assert!(
        names.starts_with("PACKAGES.TXT\napp-2.0_rc1-x86_64-1drv.txz\nbase-1.2-x86_64-1drv.txz\nextra-"),
        "{names}"
    );
    assert_eq!(names.lines().count(), 4);

    let package = std::fs::read(s.path("out/base-1.2-x86_64-1drv.txz")).unwrap();
    let [small, large] =
        [package.len(), liblzma::decode_all(&package[..]).unwrap().len()].map(|size| size.div_ceil(1024));
    let entry = format!(
        "PACKAGE NAME:  base-1.2-x86_64-1drv.txz\nPACKAGE LOCATION:  .\nPACKAGE SIZE (compressed):  {small} K\n\
         PACKAGE SIZE (uncompressed):  {large} K\nPACKAGE DESCRIPTION:\nbase: base (A large library)\n{}\n",
        "base:\n".repeat(10)
    );
    let list = s.read("out/PACKAGES.TXT");
    assert!(list.starts_with("PACKAGES.TXT;  Tue Jan  1 00:00:00 UTC 1980\n\n") && list.contains(&entry), "{list}");
}

#[test]
#[ignore = "needs skopeo, umoci and root"]
fn skopeo_and_umoci_read_an_image_and_its_program_runs() {
    let s = stack();
    s.drv("export all --format oci --base host -o image").ok();
    sh(s.dir(), "skopeo --insecure-policy copy -q oci:image:latest oci:copy:x; umoci unpack --image copy:x bundle");
    assert_eq!(described(s.path("bundle/rootfs/opt/rocm")), prefix(&s, "all"));

    let history = &parsed(&sh(s.dir(), "skopeo inspect --config oci:image"))["history"];
    let layers: Vec<_> = history.as_array().unwrap().iter().map(|layer| &layer["created_by"]).collect();
    assert_eq!(layers, ["host", "base", "app extra"]);

    let env: Vec<String> =
        serde_json::from_value(parsed(&s.read("bundle/config.json"))["process"]["env"].take()).unwrap();
    assert_eq!(sh(s.dir(), &format!("chroot bundle/rootfs /bin/env -i {} hello", env.join(" "))), "200000\n");
}

#[test]
fn a_layer_goes_through_its_bases_links_and_tmp_is_for_everyone() {
    let s = Space::new();
    sh(s.dir(), "mkdir -p root/usr/bin root/tmp tool/bin; ln -s usr/bin root/bin; echo x > tool/bin/x");
    s.recipe("[source.root]\npath = '../root'\n[source.tool]\npath = '../tool'");
    s.drv("export tool --format oci --base root --prefix / -o image").ok();
    let blob = |descriptor: &Value| format!("image/blobs/{}", descriptor["digest"].as_str().unwrap().replace(':', "/"));
    let manifest = parsed(&s.read(blob(&parsed(&s.read("image/index.json"))["manifests"][0])));
    assert!(sh(s.dir(), &format!("tar -tvzf {} tmp", blob(&manifest["layers"][0]))).starts_with("drwxrwxrwt"));
    assert_eq!(sh(s.dir(), &format!("tar -tzf {}", blob(&manifest["layers"][1]))), "usr/\nusr/bin/\nusr/bin/x\n");
}

#[test]
#[ignore = "needs nix and nix-store"]
fn nix_restores_a_nar_and_gives_it_the_same_hash() {
    let s = stack();
    s.drv("export all -o all.nar").ok();
    sh(s.dir(), "nix-store --restore restored < all.nar");
    assert_eq!(described(s.path("restored")), prefix(&s, "all"));
    let nix = "nix --extra-experimental-features nix-command hash";
    let hash = sh(s.dir(), &format!("{nix} path restored"));
    assert_eq!(sh(s.dir(), &format!("{nix} file all.nar")), hash);
    assert_eq!(s.drv("hash --nar restored").ok().stdout, hash);
}

/// The stack, and a download whose public URL has a password. The one before it is what serves the file.
fn with_a_download() -> Space {
    let s = stack();
    let local = s.write("notes.txt", "text");
    let recipe = format!(
        "[fetch.notes]\nurls = ['file://{}', 'https://me:secret@example.org/notes.txt']\nsha256 = '{}'\n\
         [build.top]\ntemplate = 'sh'\ninputs = {{ notes = 'notes' }}\nruntime = ['all']\nscript = 'cp $notes $out/x'",
        local.display(),
        sha256("text")
    );
    s.write("derivations/top.toml", recipe);
    s
}

#[test]
fn a_bill_of_materials_has_every_pin_patch_and_licence_and_no_secret() {
    let s = with_a_download();
    let output = s.drv("export top --format spdx -o - --offline").ok();
    assert!(!output.stdout.contains("secret") && !output.stdout.contains(s.dir().to_str().unwrap()));
    let bill = output.json();
    let package =
        |name: &str| bill["packages"].as_array().unwrap().iter().find(|package| package["name"] == name).unwrap();
    let checksum = |text: &str| json!({ "algorithm": "SHA256", "checksumValue": sha256(text) });
    assert_eq!(package("notes")["checksums"][0], checksum("text"));
    assert_eq!(package("notes")["downloadLocation"], "https://example.org/notes.txt");
    assert_eq!(package("base")["licenseDeclared"], "MIT OR LicenseRef-Mine");
    let own = bill["hasExtractedLicensingInfos"].as_array().unwrap().iter();
    let own = own.filter(|licence| licence["licenseId"] == package("app-src")["licenseDeclared"]);
    assert_eq!(own.map(|licence| &licence["name"]).collect::<Vec<_>>(), ["custom: see the README"]);
    assert_eq!(bill["files"][0]["checksums"][1], checksum(FIX));
    for (element, kind, related) in [
        (&bill["files"][0], "PATCH_APPLIED", "app-src"),
        (package("host"), "BUILD_TOOL_OF", "app"),
        (package("app"), "DEPENDS_ON", "base"),
        (&bill, "DESCRIBES", "top"),
    ] {
        let (element, related) = (&element["SPDXID"], &package(related)["SPDXID"]);
        let relationship = json!({ "spdxElementId": element, "relationshipType": kind, "relatedSpdxElement": related });
        assert!(bill["relationships"].as_array().unwrap().contains(&relationship), "{relationship}");
    }
}

#[test]
fn a_prebuilt_derivation_is_marked_in_the_list_and_in_the_bill_of_materials() {
    let s = Space::new();
    s.recipe(
        "[build.blob]\ntemplate = 'sh'\nprebuilt = true\nscript = 'echo > $out/blob'\n\
         [build.app]\ntemplate = 'sh'\nruntime = ['blob']\nscript = 'echo > $out/app'",
    );
    let listed = s.drv("list").ok().stdout;
    let marked: Vec<_> = listed.lines().filter(|line| line.contains("prebuilt")).collect();
    assert!(matches!(marked[..], [line] if line.starts_with("blob ")), "{listed}");

    let bill = s.drv("export app --format spdx -o -").ok().json();
    let packages = bill["packages"].as_array().unwrap().iter();
    let marked = packages.filter(|package| package["comment"].as_str().is_some_and(|text| text.contains("prebuilt")));
    assert_eq!(marked.map(|package| &package["name"]).collect::<Vec<_>>(), ["blob"]);
}

#[test]
#[ignore = "needs pyspdxtools"]
fn the_spdx_projects_validator_accepts_a_bill_of_materials() {
    let s = with_a_download();
    s.drv("export top -o top.spdx.json --offline").ok();
    sh(s.dir(), "pyspdxtools -i top.spdx.json; sed s/MIT/Unlisted/ top.spdx.json > x.json; ! pyspdxtools -i x.json");
}
