//! `rocm-sdk`, and bundles of it. These tests build it into `DRV_TEST_STORE` if that lacks it, which takes hours.

use super::{libraries_from, repository};
use crate::support::*;

/// Each row is a built-in test that needs no GPU, and its program.
const PROGRAMS: &[(&str, &str)] = &[
    ("comgr-knows-targets", "comgr.c"),
    ("hip-rocr-no-device", "hsa.c"),
    ("hipblas-loads-rocblas", "hipblas.hip"),
    ("hipfft-loads-rocfft", "hipfft.hip"),
    ("hiprand-loads-rocrand", "hiprand.hip"),
    ("hipsolver-refuses-null", "hipsolver.hip"),
    ("hipsparse-loads-rocsparse", "hipsparse.hip"),
    ("openblas-multiplies", "openblas.c"),
    ("rccl-version", "rccl.hip"),
    ("rocblas-no-device", "rocblas.hip"),
    ("rocdbgapi-knows-targets", "rocdbgapi.c"),
    ("rocfft-no-device", "rocfft.hip"),
    ("rocm-opencl-no-device", "opencl.c"),
    ("rocm-smi-starts", "rocm-smi.c"),
    ("rocrand-known-values", "rocrand.hip"),
    ("rocsolver-refuses-null", "rocsolver.hip"),
    ("rocsparse-no-device", "rocsparse.hip"),
    ("roctracer-reports", "roctracer.hip"),
];

/// The tests of the prebuilt libraries that the host of `rocm-sdk` may be too old for.
const ON_A_NEWER_HOST: &[&str] = &["hipblaslt-layout", "hipfort-no-device", "miopen-tensor", "rocalution-dot"];

/// Returns a variable of a built-in test.
fn variable(space: &Space, test: &str, name: &str) -> String {
    let shown = space.drv(format!("show {test} --json")).ok().json();
    shown["attributes"][format!("env.{name}")].as_str().unwrap().into()
}

#[test]
#[ignore = "builds all of rocm-sdk, and expects no GPU"]
fn slow_a_program_for_each_library_gets_its_answer_from_a_moved_export() {
    let s = Space::real();
    s.drv("export rocm-sdk rccl --format dir -o exported --locked").ok();
    sh(s.dir(), "mv exported moved");
    for (test, file) in PROGRAMS {
        let [compiler, libraries, expected] = ["compiler", "libraries", "expect"].map(|name| variable(&s, test, name));
        let source = repository("derivations/tests").join(file);
        let script = format!(
            r#"export PATH="$PWD/moved/bin:$PATH" OCL_ICD_FILENAMES=libamdocl64.so
            {compiler} {source:?} -o program -Imoved/include -Lmoved/lib -Wl,-rpath,"$PWD/moved/lib" {libraries}
            ./program"#
        );
        assert_eq!(sh(s.dir(), &script).trim_end(), expected, "{test}");
        assert!(!libraries_from(&s.path("moved"), &s.path("program")).is_empty(), "{test}");
    }
}

#[test]
#[ignore = "builds all of rocm-sdk"]
fn slow_every_test_of_the_sdk_and_the_prebuilt_libraries_passes() {
    let tested = Space::real().drv("test rocm-sdk rccl hipblaslt miopen rocalution hipfort --locked --json").ok();
    let passed = [tested.names("passed"), tested.names("cached")].concat();
    for test in PROGRAMS.iter().map(|(test, _)| *test).chain(ON_A_NEWER_HOST.iter().copied()) {
        assert!(passed.contains(&test.into()), "{test} is not in {passed:?}");
    }
}

#[test]
#[ignore = "builds all of rocm-sdk, expects no GPU, and needs umoci and root"]
fn slow_a_bundle_of_one_program_is_small_and_runs_from_its_image() {
    let s = Space::real();
    fs_err::copy(repository("derivations/tests/rocrand.hip"), s.path("app.hip")).unwrap();
    s.write(
        "derivations/mine.toml",
        r#"import.builtin.builtin = true
        toolchain.runtime.packages = ["libstdc++6"]
        merge.bundle = { from = ["app"], needed_by = ["bin/app"] }
        [build.app]
        toolchain = "builtin/no-compiler"
        inputs.program = "../app.hip"
        deps = ["builtin/hip"]
        runtime = ["builtin/rocrand"]
        script = """
        mkdir $out/bin
        hipcc -x hip $program -o $out/bin/app --offload-arch=gfx1151 -lrocrand \
          -fno-rtlib-add-rpath -Wl,-rpath,'$ORIGIN/../lib'
        """"#,
    );
    s.drv("realise bundle rocm-sdk").ok();
    let size = |link| sh(s.dir(), &format!("du -sb {link}/ | cut -f1")).trim().parse::<u64>().unwrap();
    assert!(size("result") * 10 < size("result-2"), "{} of {}", size("result"), size("result-2"));

    s.drv("export bundle --format oci --base runtime -o image").ok();
    // The loader finds `$ORIGIN` through `/proc`, which a container has too.
    let run = "umoci unpack --image image:latest container >&2; cd container/rootfs; mkdir -p proc
        unshare --mount --pid --fork --root . --mount-proc /opt/rocm/bin/app";
    assert_eq!(sh(s.dir(), run).trim_end(), variable(&s, "rocrand-known-values", "expect"));
}
