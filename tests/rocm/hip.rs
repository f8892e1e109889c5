//! HIP, its compiler and the libraries above it. The slow tests build them into `DRV_TEST_STORE` if it lacks them.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{libraries_from, repository};
use crate::support::*;

const HEADER_LIBRARIES: &str = "rocprim hipcub rocthrust";

/// Builds and runs the saxpy of the current directory twice, with no option and no variable.
const SAXPY: &str = "hipcc saxpy/saxpy.hip -o by-hipcc; ./by-hipcc
    rm -rf build; cmake -S saxpy -B build >&2; cmake --build build >&2; build/saxpy";

/// Fails if the machine has a compiler, a linker or C headers of its own.
const NO_COMPILER: &str =
    "for file in /usr/bin/cc /usr/bin/gcc /usr/bin/ld /usr/include/stdio.h; do test ! -e $file; done";

fn has_gpu() -> bool {
    std::path::Path::new("/dev/kfd").exists()
}

fn saxpy_answer() -> &'static str {
    if has_gpu() { "12 24 36 48\n" } else { "hipErrorNoDevice\n" }
}

fn space_with_saxpy() -> Space {
    let space = Space::real();
    sh(space.dir(), &format!("cp -r {:?} .", repository("derivations/tests/saxpy")));
    space
}

fn id(space: &Space, name: &str, targets: &str) -> Value {
    let id = space.drv(format!("show {name} --json --set gpu_targets={targets}")).ok().json()["id"].take();
    assert!(id.is_string(), "`{name}` has no id");
    id
}

#[test]
fn only_what_holds_gpu_code_depends_on_the_targets() {
    let s = Space::new();
    for name in HEADER_LIBRARIES.split(' ').chain(["hip"]) {
        assert_eq!(id(&s, name, "gfx1151"), id(&s, name, "gfx942"), "{name}");
    }
    assert_ne!(id(&s, "rocrand", "gfx1151"), id(&s, "rocrand", "gfx942"));
}

#[test]
fn a_target_that_hip_lacks_is_refused_before_anything_is_fetched() {
    let s = Space::new();
    let realise = |name, targets| s.drv(format!("realise {name} --offline --set gpu_targets={targets}")).fails();
    // The compiler lacks the first, and comgr lacks the second.
    realise("rocrand", "gfx1151,gfx950,gfx940").says("`rocrand` cannot be built with `gfx950`, `gfx940`");
    for (name, targets) in [("rocrand", "gfx90a:xnack+"), ("hip", "gfx950"), ("rocprim", "gfx950")] {
        let stderr = realise(name, targets).stderr;
        assert!(stderr.contains("--mirror DIR") && !stderr.contains("cannot be built with"), "{stderr}");
    }
}

#[test]
#[ignore = "builds HIP"]
fn slow_in_a_shell_a_saxpy_builds_with_and_without_a_compiler_on_the_host() {
    let s = space_with_saxpy();
    let bare = s.drv("shell hip --toolchain=no-compiler -- sh -euc").arg(format!("{NO_COMPILER}; {SAXPY}")).ok();
    assert_eq!(bare.stdout, saxpy_answer().repeat(2));
    assert!(!bare.stderr.to_lowercase().contains("warning"), "{}", bare.stderr);

    assert_eq!(s.drv("shell hip -- sh -euc").arg(SAXPY).ok().stdout, saxpy_answer().repeat(2));
    let headers = s.drv("run hip -- clang++ -M -x c++ -include cstdio /dev/null").ok().stdout;
    assert!(headers.contains(" /usr/include/stdio.h") && !headers.contains("sysroot"), "{headers}");
}

#[test]
#[ignore = "builds HIP"]
fn slow_a_moved_export_builds_a_saxpy_with_only_the_hosts_runtimes() {
    let s = space_with_saxpy();
    s.drv("export hip --format dir -o exported --locked").ok();
    sh(s.dir(), "mv exported moved");
    // `drv run` supplies the machine with no compiler. It shows zlib alone at /opt/rocm.
    let script = format!("{NO_COMPILER}; {SAXPY}");
    let path = format!("PATH={}:/usr/bin", s.path("moved/bin").display());
    let run = s.drv("run zlib --toolchain=no-compiler -- env -i").arg(path).arg("sh").arg("-euc").arg(script);
    assert_eq!(run.ok().stdout, saxpy_answer().repeat(2));

    for program in ["by-hipcc", "build/saxpy"] {
        assert!(libraries_from(&s.path("moved"), &s.path(program)).contains(&"libamdhip64".into()));
    }
    let files = sh(s.dir(), "grep -lP '^\\x7fELF' moved/bin/* moved/lib/*.so moved/llvm/bin/*");
    assert!(files.contains("libamd_comgr.so") && files.contains("clang-19"), "{files}");
    for file in files.lines() {
        libraries_from(&s.path("moved"), &s.path(file));
    }
}

#[test]
#[ignore = "builds HIP"]
fn slow_another_target_rebuilds_a_users_project_alone() {
    let s = space_with_saxpy();
    s.write("saxpy/never-built-before", s.dir().display().to_string());
    s.write(
        "derivations/mine.toml",
        r#"import.builtin.builtin = true
        build.saxpy = { template = "builtin/cmake-hip", inputs.src = "../saxpy" }"#,
    );
    let names = format!("saxpy hip {HEADER_LIBRARIES}");
    s.drv(format!("realise {names} --no-link")).ok();
    let again = s.drv(format!("realise {names} --set gpu_targets=gfx942,gfx90a:xnack+ --json")).ok();
    assert_eq!(again.built(), ["saxpy"]);
    assert_eq!(sh(s.dir(), "result/bin/saxpy"), saxpy_answer());
    let bundled = sh(s.dir(), "grep -aoE 'amdhsa--gfx[0-9a-f]+(:xnack.)?' result/bin/saxpy | sort -u");
    assert_eq!(bundled, "amdhsa--gfx90a:xnack+\namdhsa--gfx942\n");
}

#[test]
#[ignore = "builds HIP"]
fn slow_the_compiler_and_the_runtimes_know_every_accepted_target() {
    let s = Space::real();
    let recipe = fs_err::read_to_string(repository("derivations/hip-libraries.toml")).unwrap();
    let recipe: toml::Table = recipe.parse().unwrap();
    let targets = recipe["template"]["cmake-hip"]["choices"]["gpu_targets"].as_array().unwrap();
    s.drv("realise hip").ok();
    let names_in = |library: &str| -> BTreeSet<String> {
        let script = format!("grep -aoE 'gfx[0-9a-f]+' result/lib/{library}");
        sh(s.dir(), &script).lines().map(Into::into).collect()
    };
    let known = [names_in("libamdhip64.so"), names_in("libhsa-runtime64.so")];
    let kernel = repository("derivations/kernels/wave.cl");
    for target in targets.iter().map(|target| target.as_str().unwrap()) {
        assert!(known.iter().all(|names| names.contains(target)), "a runtime lacks {target}");
        sh(s.dir(), &format!("result/bin/clang -cl-std=CL2.0 -target amdgcn-amd-amdhsa -mcpu={target} {kernel:?}"));
    }
}

#[test]
#[ignore = "builds HIP and its libraries"]
fn slow_the_tests_pass_once_for_a_whole_team() {
    let s = Space::real();
    let names = format!("hip {HEADER_LIBRARIES} rocrand");
    let first = s.drv(format!("test {names} --json")).ok();
    let passed = first.names("passed");
    for test in ["hip-saxpy-hipcc", "hip-saxpy-cmake", "hiprtc-compiles", "rocrand-known-values"] {
        assert!(passed.contains(&test.into()), "{passed:?}");
    }
    let on_gpu = first.names(if has_gpu() { "passed" } else { "skipped" });
    assert!(on_gpu.contains(&"hip-saxpy-on-gpu".into()), "{on_gpu:?}");
    let recorded: Vec<_> = passed.into_iter().filter(|test| !test.ends_with("-on-gpu")).collect();

    let key = s.drv("key generate test --out key").ok().stdout;
    let cache = format!("file://{}", s.path("cache").display());
    let second = s.drv(format!("test {names} --json --key key --push {cache}")).ok();
    assert_eq!(second.names("cached"), recorded);

    let colleague = Space::new().unprivileged();
    let theirs = colleague.drv(format!("test {names} --json --offline --cache {cache} --trust {}", key.trim())).ok();
    assert_eq!(theirs.names("cached"), recorded);
}

#[test]
#[ignore = "builds HIP twice"]
fn slow_hip_gives_the_same_bytes_when_varied() {
    let s = Space::real();
    s.drv("realise hip").ok();
    s.drv("realise --check --vary hip").ok().says("builds gave the same bytes again");
}
