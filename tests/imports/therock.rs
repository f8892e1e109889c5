//! A run of TheRock, from stand-in artifacts.

use crate::recipes::listed;
use crate::support::*;

const TOPOLOGY: &str = r#"
[metadata]
version = "2.0"

[artifacts]
sysdeps = { type = "target-neutral", artifact_deps = [] }
base = { type = "target-neutral" }
windows-only = { type = "target-neutral", artifact_deps = ["base"] }
core-runtime = { type = "target-neutral", artifact_deps = ["sysdeps", "windows-only"] }
blas = { type = "target-specific", artifact_deps = ["core-runtime"] }
fft = { type = "target-specific", artifact_deps = ["core-runtime"] }
"#;

/// An artifact as TheRock packs one: its manifest first, and then `file`, which holds `text`, under a stage prefix.
pub fn artifact(file: &str, text: &str) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    let manifest = "part/stage\nempty/stage\n";
    for (path, text) in [("artifact_manifest.txt".into(), manifest), (format!("part/stage/{file}"), text)] {
        let mut header = tar::Header::new_ustar();
        header.set_size(text.len() as u64);
        header.set_mode(0o644);
        archive.append_data(&mut header, path, text.as_bytes()).unwrap();
    }
    zstd::encode_all(&archive.into_inner().unwrap()[..], 1).unwrap()
}

/// Each archive holds `COMPONENT/NAME`, and all but those of `base` have a sum beside them.
fn run() -> Space {
    let s = Space::new();
    s.write("BUILD_TOPOLOGY.toml", TOPOLOGY);
    let archives = "sysdeps_lib_generic sysdeps_dev_generic base_run_generic base_dev_generic core-runtime_lib_generic \
                    blas_lib_gfx1151 blas_lib_gfx942 blas_dev_generic blas_test_gfx1151 fft_lib_gfx942:xnack+";
    for name in archives.split(' ') {
        let [artifact_name, component, _] = name.split('_').collect::<Vec<_>>()[..] else { panic!("{name}") };
        let bytes = artifact(&format!("{component}/{artifact_name}"), name);
        if artifact_name != "base" {
            s.write(format!("bucket/7-linux/{name}.tar.zst.sha256sum"), format!("{}\n", sha256(&bytes)));
        }
        s.write(format!("bucket/7-linux/{name}.tar.zst"), bytes);
    }
    s
}

fn files(s: &Space) -> String {
    sh(s.path("result"), "echo */*")
}

#[test]
fn an_artifact_is_a_working_prefix_and_a_builds_dependency() {
    let s = run();
    let server = Server::files(s.path("bucket"));
    let import = format!("import therock --run 7 --family gfx1151 --from {} -o derivations/run.toml", server.url(""));
    s.drv(&import).ok().says("left out: `fft`, `windows-only`");
    let whole = server.requests().into_iter().filter(|request| request.header("range").is_none());
    let mut read: Vec<_> = whole.map(|request| request.path).filter(|path| path.ends_with(".zst")).collect();
    read.sort();
    assert_eq!(read, ["/7-linux/base_dev_generic.tar.zst", "/7-linux/base_run_generic.tar.zst"]);
    s.drv(&import).fails().says("exists already");

    s.drv("realise blas").ok();
    assert_eq!(files(&s), "lib/blas lib/core-runtime lib/sysdeps run/base\n");
    assert_eq!(s.read("result/lib/blas"), "blas_lib_gfx1151");
    s.drv("realise blas/test").ok();
    assert_eq!(files(&s), "lib/blas lib/core-runtime lib/sysdeps run/base test/blas\n");

    s.recipe(
        r#"[build.solver]
        template = "sh"
        deps = "blas/dev"
        runtime = "blas"
        script = 'mkdir "$out/bin"; ls "$prefix/dev" > "$out/bin/solver"'"#,
    );
    s.drv("realise solver").ok();
    assert_eq!(files(&s), "bin/solver lib/blas lib/core-runtime lib/sysdeps run/base\n");
    assert_eq!(s.read("result/bin/solver"), "base\nblas\nsysdeps\n");
}

#[test]
fn a_folder_and_a_bucket_that_may_not_be_listed_give_the_same_pins() {
    let s = run();
    let dir = s.path("bucket");
    let server = Server::start(move |request, stream| {
        let key = request.path[1..].replace('+', " ").replace("%2B", "+");
        match std::fs::read(dir.join(key)) {
            Ok(bytes) => reply(stream, 200, &[], bytes),
            Err(_) => reply(stream, 403, &[], "AccessDenied"),
        }
    });
    let [folder, bucket] = ["bucket".into(), server.url("7-linux/")].map(|from| {
        s.write("r.toml", s.drv(format!("import therock --run 7 --family gfx942 --from {from}")).ok().stdout);
        listed(&s, "-f r.toml", "id")
    });
    assert_eq!(folder, bucket);
    s.drv("realise fft -f r.toml").ok();
    assert_eq!(s.read("result/lib/fft"), "fft_lib_gfx942:xnack+");
}

#[test]
fn a_run_that_cannot_be_pinned_says_why() {
    let s = run();
    let import = |flags: &str| s.drv(format!("import therock --run 7 -o r.toml --from bucket {flags}")).fails();
    import("--family gfx1200").says("no artifact for the family `gfx1200`");
    import("--family gfx1151 --topology absent.toml").says("take it from TheRock at the run's commit");
    s.write("wrong.toml", TOPOLOGY.replace("[\"base\"]", "[\"bsae\"]"));
    import("--family gfx1151 --topology wrong.toml").says("wrong.toml:8").says("did you mean `base`?");
    s.write("bucket/7-linux/blas_dev_generic.tar.zst.sha256sum", "<html>");
    import("--family gfx1151").says("blas_dev_generic.tar.zst.sha256sum` does not hold a SHA-256");
    s.drv("import therock --run 8 --family gfx1151 --from bucket").fails().says("a run's artifacts expire");
    assert!(!s.path("r.toml").exists());
}

#[test]
fn a_wrong_run_or_bucket_is_found_in_a_few_requests() {
    let s = run();
    let server = Server::files(s.path("bucket"));
    let output = s.drv(format!("import therock --run 8 --family gfx1151 --from {}", server.url(""))).fails();
    output.says("therock-nightly-artifacts").says("therock-ci-artifacts");
    // Each of the two artifacts without dependencies has two run-time components and two extensions.
    assert_eq!(server.requests().len(), 8);
}
