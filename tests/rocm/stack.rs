//! The whole runtime, its kernel and its tools.

use super::{Stranger, add_comment, hash_names, libraries_from};
use crate::support::*;

const COMPONENTS: &str =
    "libdrm libnuma zlib bzip2 xz zstd libelf half rocm-thunk rocm-device-libs rocr-runtime rocm example-kernel";

const PROGRAM: &str = r#"
    #include <stdio.h>
    #include <hsa/hsa.h>
    int main(void) { printf("%d\n", hsa_init()); }"#;

/// With no GPU, the runtime answers `HSA_STATUS_ERROR_OUT_OF_RESOURCES`.
fn answer() -> &'static str {
    if std::path::Path::new("/dev/kfd").exists() { "0\n" } else { "4104\n" }
}

#[test]
#[ignore = "needs Debian's packages"]
fn a_moved_export_serves_a_c_program_with_only_the_hosts_runtimes() {
    let s = Space::real();
    s.drv("export rocm --format dir -o exported --locked").ok();
    s.write("main.c", PROGRAM);
    let script =
        "mv exported moved; cc main.c -Imoved/include -Lmoved/lib -lhsa-runtime64 -Wl,-rpath,\"$PWD/moved/lib\"";
    assert_eq!(sh(s.dir(), &format!("{script}; ./a.out")), answer());
    assert_eq!(
        libraries_from(&s.path("moved"), &s.path("a.out")),
        ["libdrm", "libdrm_amdgpu", "libelf", "libhsa-runtime64", "libhsakmt", "libnuma", "libz", "libzstd"]
    );
    for file in sh(s.dir(), "ls moved/bin/* moved/lib/*.so").lines() {
        libraries_from(&s.path("moved"), &s.path(file));
    }
    // The manual lists these.
    assert_eq!(
        sh(s.path("moved"), "grep -rl /opt/rocm . | sort"),
        "./lib/cmake/hsakmt/hsakmt-staticdrmTargets.cmake\n./lib/libdrm_amdgpu.so.1.124.0\n"
    );
}

#[test]
#[ignore = "needs Debian's packages"]
fn an_ordinary_user_runs_numactl() {
    let (builder, user) = (Space::real(), Space::new().unprivileged());
    let (key, cache) = (builder.drv("key generate test --out key").ok().stdout, builder.path("cache"));
    builder.drv(format!("push rocm --key key --to file://{}", cache.display())).ok();
    let run = format!("run rocm --offline --cache file://{} --trust {} --", cache.display(), key.trim());
    assert!(user.drv(format!("{run} numactl --hardware")).ok().stdout.starts_with("available: "));
    assert_eq!(user.drv(format!("{run} sh -c 'command -v numactl'")).ok().stdout, "/opt/rocm/bin/numactl\n");
}

#[test]
#[ignore = "needs Debian's packages, and cmake and make"]
fn in_a_shell_a_cmake_project_finds_the_runtime() {
    let s = Space::real();
    s.write("main.c", PROGRAM);
    s.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.16)
         project(probe C)
         find_package(hsa-runtime64 REQUIRED)
         add_executable(probe main.c)
         target_link_libraries(probe hsa-runtime64::hsa-runtime64)",
    );
    for flags in ["", "--toolchain"] {
        let script = "rm -rf build; cmake -B build >&2; cmake --build build >&2; build/probe";
        assert_eq!(s.drv(format!("shell rocm {flags} -- sh -euc")).arg(script).ok().stdout, answer());
        assert!(s.read("build/CMakeCache.txt").contains("=/opt/rocm/lib/cmake/hsa-runtime64\n"));
    }
    let packages = "libdrm_amdgpu libhsakmt numa libelf liblzma";
    let libraries = s.drv(format!("run rocm --toolchain -- pkg-config --libs {packages}")).ok().stdout;
    assert!(libraries.starts_with("-L/opt/rocm/lib"), "{libraries}");
}

#[test]
#[ignore = "needs Debian's packages"]
fn another_gpu_target_rebuilds_the_kernel_alone() {
    let s = Space::real();
    // The target's number in the low byte of `e_flags`, from LLVM's `EF_AMDGPU_MACH`.
    let machine = |target: &str| {
        let header = fs_err::read(s.path(format!("result/share/example-kernel/{target}.hsaco"))).unwrap();
        assert_eq!((&header[..4], header[18]), (&b"\x7fELF"[..], 224), "EM_AMDGPU");
        header[48]
    };
    s.drv("init --builtin").ok();
    add_comment(&s, "derivations/kernels/wave.cl", "//");
    s.drv("realise example-kernel rocm --no-link").ok();
    let output = s.drv("realise example-kernel rocm --set gpu_targets=gfx942 --json --no-link").ok();
    assert_eq!(output.built(), ["example-kernel"]);

    s.drv("realise example-kernel --set gpu_targets=gfx942").ok();
    assert_eq!((sh(s.dir(), "ls result/share/*").as_str(), machine("gfx942")), ("gfx942.hsaco\n", 0x4c));
    s.drv("realise example-kernel --set gpu_targets=gfx942,gfx1151").ok();
    assert_eq!([machine("gfx942"), machine("gfx1151")], [0x4c, 0x4a]);
}

#[test]
#[ignore = "needs Debian's packages"]
fn a_target_that_the_compiler_or_the_libraries_lack_is_named() {
    let build = |target| Space::real().drv(format!("realise example-kernel --set gpu_targets=gfx942,{target}")).fails();
    build("gfx950").says("invalid target ID 'gfx950'");
    build("gfx1200").says("cannot find ROCm device library for gfx1200");
}

#[test]
#[ignore = "builds all of `rocm` again"]
fn slow_two_stores_agree_on_every_component() {
    let names = format!("{COMPONENTS} --no-link");
    let ours = Space::real().drv(format!("realise {names}")).ok();
    assert_eq!(hash_names(&Stranger::new().realise(&names)), hash_names(&ours));
}

#[test]
#[ignore = "builds all of `rocm` again"]
fn slow_check_passes_on_all_of_rocm() {
    let s = Space::real();
    s.drv("realise rocm").ok();
    let builds = COMPONENTS.split(' ').take_while(|name| *name != "rocm").count();
    s.drv("realise --check rocm").ok().says(format!("{builds} builds gave the same bytes again"));
}

#[test]
#[ignore = "needs sources from Debian's unstable suite, and python3"]
fn slow_the_tools_start() {
    let s = Space::real();
    s.drv("realise rocm-tools").ok();
    assert!(sh(s.dir(), "result/bin/rocm-smi --help").contains("AMD ROCm System Management Interface"));
    assert_eq!(s.drv("run rocm-tools -- hipconfig --rocmpath").ok().stdout.trim(), "/opt/rocm");
    assert!(libraries_from(&s.path("result"), &s.path("result/bin/rocrinfo")).contains(&"libhsa-runtime64".into()));
}

#[test]
#[ignore = "needs the real clang toolchain"]
fn a_cmake_project_may_replace_the_compiler_that_cmake_found() {
    let s = Space::real();
    s.write("tool/tool.c", "#include <stdio.h>\nint main(void) { printf(\"%d\", __clang_major__); }\n");
    // hipify does this, so an option that the template chose for GCC would reach clang.
    s.write(
        "tool/CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.20)
        set(CMAKE_C_COMPILER gcc)
        project(tool C)
        set(CMAKE_C_COMPILER /usr/lib/llvm-19/bin/clang)
        add_executable(tool tool.c)
        install(TARGETS tool)",
    );
    s.write(
        "derivations/mine.toml",
        r#"import.builtin.builtin = true
        build.tool = { template = "builtin/cmake-llvm", inputs.src = "../tool" }"#,
    );
    s.drv("realise tool").ok();
    assert_eq!(sh(s.dir(), "result/bin/tool"), "19");
}
