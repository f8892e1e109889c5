//! Stand-ins on loopback for all that the manifest pins. `release` has a manifest that points at them, with its patches,
//! and `hrx-rs` has the licences and notices.

use std::io::{Cursor, Write};

use serde_json::{Value, json};

use crate::imports::therock::artifact;
use crate::support::*;

/// The real project's options, targets, output paths and use of `_deps`.
const PROJECT: &[(&str, &str)] = &[
    (
        "CMakeLists.txt",
        r#"cmake_minimum_required(VERSION 3.25)
project(HRX C CXX)
include(FetchContent)
find_package(Python3 REQUIRED COMPONENTS Interpreter)
add_compile_options(-Werror -Wall)
function(download name)
  FetchContent_Declare(${name} URL http://localhost/${name}.tar.gz)
  FetchContent_MakeAvailable(${name})
  file(READ ${${name}_SOURCE_DIR}/include/${name}.h header)
  include_directories(${${name}_SOURCE_DIR}/include)
endfunction()
foreach(option IREE_BUILD_TESTS IREE_BUILD_BENCHMARKS LIBHRX_BUILD_HIP_BINDING IREE_ENABLE_LIBBACKTRACE)
  option(${option} "" ON)
  if(${option})
    download(googletest)
  endif()
endforeach()
download(spirv_headers)
download(vulkan_headers)
download(hsa_runtime_headers)
if(IREE_HAL_DRIVER_AMDGPU AND LOOM_TARGET_AMDGPU)
  add_subdirectory(libhrx/src/libhrx)
  add_subdirectory(loom/binding/c)
endif()
"#,
    ),
    (
        "libhrx/src/libhrx/CMakeLists.txt",
        "add_library(libhrx_src_libhrx_hrx SHARED hrx.c)
set_target_properties(libhrx_src_libhrx_hrx PROPERTIES OUTPUT_NAME hrx VERSION 0.1.0 SOVERSION 0)\n",
    ),
    (
        "libhrx/src/libhrx/hrx.c",
        "#include <hsa_runtime_headers.h>\n#define PATCHES 0\nint hrx(void) { return hsa_runtime_headers * PATCHES; }\n",
    ),
    (
        "loom/binding/c/CMakeLists.txt",
        r#"add_custom_command(OUTPUT isa.h DEPENDS ${CMAKE_BINARY_DIR}/_deps/amdgpu_isa_xml-src/isa.xml VERBATIM
  COMMAND Python3::Interpreter -c "__import__('shutil').copy('${CMAKE_BINARY_DIR}/_deps/amdgpu_isa_xml-src/isa.xml', 'isa.h')")
add_library(loomc_shared SHARED loomc.cc isa.h)
list(JOIN LOOM_TARGET_AMDGPU_TARGETS + targets)
target_compile_definitions(loomc_shared PRIVATE TARGETS="${targets}")
target_include_directories(loomc_shared PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
set_target_properties(loomc_shared PROPERTIES OUTPUT_NAME loomc VERSION 0.1.0 SOVERSION 0)
"#,
    ),
    (
        "loom/binding/c/loomc.cc",
        r#"#include <string>
#include <spirv_headers.h>
#include <vulkan_headers.h>
extern "C" const char *loomc() {
  static auto text = TARGETS " " + std::to_string(spirv_headers * vulkan_headers *
#include "isa.h"
  );
  return text.c_str();
}
"#,
    ),
];

/// AMD's libraries. The first needs the rest.
const AMD: &str = r#"mkdir -p lib/rocm_sysdeps/lib; echo 'int f;' > f.c
for name in elf.so.1 numa.so.1 drm.so.2 drm_amdgpu.so.1 bz2.so z.so.1 zstd.so.1 liblzma.so.5; do
  cc -shared f.c -Wl,-soname,librocm_sysdeps_$name -o lib/rocm_sysdeps/lib/librocm_sysdeps_$name
done
cc -shared f.c -Wl,-soname,librocprofiler-register.so.0 -o lib/librocprofiler-register.so.0
cc -shared f.c -Wl,--no-as-needed,-rpath,'$ORIGIN/rocm_sysdeps/lib' lib/*.so.0 lib/*/lib/* -o lib/libhsa-runtime64.so.1.21.0
ln -s libhsa-runtime64.so.1.21.0 lib/libhsa-runtime64.so.1
tar cf ../amd.tar lib
sha256sum lib/*.so.? lib/*/lib/*"#;

pub const GIT: &str = "git -c user.name=a -c user.email=a@example.org";

pub struct Upstream {
    pub space: Space,
    pub server: Server,
    /// The user's own, with other URLs and hashes.
    pub manifest: Value,
    /// `bundle.json`
    pub reviewed: Value,
}

impl Upstream {
    pub fn new() -> Self {
        let space = Space::new();
        let server = Server::files(space.path("www"));
        let mut upstream = Self { space, server, manifest: super::manifest(), reviewed: json!({ "files": {} }) };
        upstream.manifest["build_image"] = format!("127.0.0.1:{}/absent@sha256:{}", free_port(), sha256("")).into();
        upstream.make_submodules();
        upstream.make_downloads();
        upstream.make_notices();
        (0..8).for_each(|index| upstream.set_patch(index, &index.to_string(), &(index + 1).to_string()));
        upstream
    }

    pub fn save(&self) {
        self.space.write("release/native/release-inputs.json", self.manifest.to_string());
        self.space.write("hrx-rs/bundle.json", self.reviewed.to_string());
    }

    pub fn set_patch(&mut self, index: usize, old: &str, new: &str) {
        let (name, pin) = self.manifest["hrx"]["patches"].as_object_mut().unwrap().iter_mut().nth(index).unwrap();
        let mail = if index < 7 { "From: A <a@example.org>\nSubject: [PATCH] Count\n\n---\n" } else { "" };
        let patch = format!(
            "{mail}--- a/libhrx/src/libhrx/hrx.c\n+++ b/libhrx/src/libhrx/hrx.c\n@@ -1,3 +1,3 @@\n \
             #include <hsa_runtime_headers.h>\n-#define PATCHES {old}\n+#define PATCHES {new}\n \
             int hrx(void) {{ return hsa_runtime_headers * PATCHES; }}\n"
        );
        *pin = sha256(&patch).into();
        self.space.write(format!("release/patches/loom/{name}"), patch);
        self.save();
    }

    pub fn set_licence(&mut self, name: &str, text: &str) {
        self.space.write(format!("hrx-rs/native/licenses/{name}"), text);
        self.reviewed["files"][name] = sha256(text).into();
        self.save();
    }

    pub fn publish(&mut self, key: &str, bytes: &[u8]) {
        let archive = self.manifest["downloads"][key]["archive"].take();
        self.manifest["downloads"][key] =
            json!({ "url": self.server.url(key), "archive": archive, "sha256": sha256(bytes) });
        self.space.write(format!("www/{key}"), bytes);
        self.save();
    }

    /// One repository stands for all. Their patches go into TheRock's source.
    fn make_submodules(&mut self) {
        let s = &self.space;
        s.write("repository/version.h", "#define PATCHES 0\n");
        let rev =
            sh(s.path("repository"), &format!("git init -q; git add .; {GIT} commit -qm one; git rev-parse HEAD"));
        for module in self.manifest["therock"]["submodules"].as_array_mut().unwrap() {
            module["submodule_url"] = format!("file://{}", s.path("repository").display()).into();
            module["pin_sha"] = rev.trim().into();
            for (n, path) in module["patches"].as_array().unwrap().iter().enumerate() {
                let hunk = format!("@@ -1 +1 @@\n-#define PATCHES {n}\n+#define PATCHES {}\n", n + 1);
                let path = format!("trees/therock.tar.gz/{}", path.as_str().unwrap());
                s.write(path, format!("--- a/version.h\n+++ b/version.h\n{hunk}"));
            }
        }
    }

    fn make_downloads(&mut self) {
        PROJECT.iter().for_each(|(path, text)| _ = self.space.write(format!("trees/hrx-system/{path}"), text));
        for key in super::manifest()["downloads"].as_object().unwrap().keys() {
            let bytes = match key.as_str() {
                "upstream-deps.tar.zst" => self.amds_libraries(),
                "upstream-deps.manifest.json" => b"{}".into(),
                "amdgpu_isa_xml" => {
                    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
                    zip.start_file("isa.xml", zip::write::SimpleFileOptions::default()).unwrap();
                    zip.write_all(b"1151").unwrap();
                    zip.finish().unwrap().into_inner()
                }
                _ if key.ends_with(".tar.zst") => artifact("lib/name", key),
                _ => {
                    self.space.write(format!("trees/{key}/include/{key}.h"), format!("#define {key} 1\n"));
                    sh(self.space.dir(), &format!("tar czf packed -C trees {key}"));
                    std::fs::read(self.space.path("packed")).unwrap()
                }
            };
            self.publish(key, &bytes);
        }
    }

    fn amds_libraries(&mut self) -> Vec<u8> {
        std::fs::create_dir(self.space.path("amd")).unwrap();
        for line in sh(self.space.path("amd"), AMD).lines() {
            self.reviewed["files"][line.rsplit('/').next().unwrap()] = line[..64].into();
        }
        zstd::encode_all(std::fs::File::open(self.space.path("amd.tar")).unwrap(), 1).unwrap()
    }

    fn make_notices(&mut self) {
        for name in ["libhrx.so", "libhrx.so.0", "libloomc.so", "NOTICE", "THIRD-PARTY.json", "provenance.json"] {
            self.reviewed["files"][name] = sha256("of another build").into();
        }
        (1..=22).for_each(|number| self.set_licence(&format!("LICENSE-{number}.txt"), &format!("terms {number}")));
        self.space.write("hrx-rs/NOTICE", "notice");
        self.space.write("hrx-rs/native/RELEASE.md", "how to build");
        let inventory = json!({ "schema": 1, "components": { "libhrx.so": { "project": "HRX", "sha256": "stale" } } });
        self.space.write("hrx-rs/THIRD-PARTY.json", inventory.to_string());
    }
}
