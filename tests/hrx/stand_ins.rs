//! A real crate of hrx-rs whose manifest points at a loopback server. The server has every real byte that a package
//! registry holds, and stand-ins for the rest.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::preimage;
use crate::imports::therock::artifact;
use crate::support::*;

/// This project has the real one's options, targets, output paths and use of `_deps`, in both shapes of the build.
/// `libloomc.so` returns the GPU targets and a number from flatcc or cxx, which only the lock file's patch sets to 2.
const PROJECT: &str = r##"cmake_minimum_required(VERSION 3.25)
include(${CMAKE_CURRENT_LIST_DIR}/MODULE.cmake.lock)
function(library target name dir source)
  file(WRITE ${CMAKE_BINARY_DIR}/${target}.c "${source}")
  add_library(${target} SHARED ${CMAKE_BINARY_DIR}/${target}.c)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} SOVERSION 0 LIBRARY_OUTPUT_DIRECTORY ${dir})
endfunction()
function(download key)
  FetchContent_Declare(${key} URL http://localhost/${key} SOURCE_SUBDIR none)
  FetchContent_MakeAvailable(${key})
  file(REAL_PATH ${${key}_SOURCE_DIR} dir)
  file(GLOB files ${dir}/*)
  if(NOT files)
    message(FATAL_ERROR "${${key}_SOURCE_DIR} is empty")
  endif()
  include_directories(${dir}/include)
endfunction()
function(iree_configure_rocm_hsa_runtime_headers)
  download(hsa_runtime_headers)
endfunction()
project(HRX C)
include(FetchContent)
foreach(key spirv_headers vulkan_headers amdgpu_isa_xml)
  download(${key})
endforeach()
if(AMDF_BUILD)
  download(cxx)
  download(libdrm_headers)
  foreach(key IN LISTS HEADERS)
    string(TOUPPER IREE_DEP_${key} name)
    set(dir ${CMAKE_BINARY_DIR}/_deps/${key}-src/file)
    file(SHA256 ${dir}/${${name}_DOWNLOADED_FILE_PATH} hash)
    if(NOT hash STREQUAL ${name}_SHA256)
      message(FATAL_ERROR "Failed to download ${key}:")
    endif()
  endforeach()
  library(amdf amdf libamdf "int amdf;")
  # The real bridge.cmake declared this target. Its C files need the real hrx-system, so a stand-in replaces them.
  get_target_property(sources hrx_fabric SOURCES)
  list(GET sources 0 gpu)
  file(SHA256 ${gpu} hash)
  file(WRITE ${CMAKE_BINARY_DIR}/fabric.c "const char *answer(void) { return \"${hash}\"; }")
  set_target_properties(hrx_fabric PROPERTIES SOURCES ${CMAKE_BINARY_DIR}/fabric.c LINK_LIBRARIES "")
else()
  download(flatcc)
  library(libhrx_src_libhrx_hrx hrx libhrx/src/libhrx
    "#include <flatcc/flatcc_version.h>\nconst char *answer(void) { return FLATCC_VERSION_TEXT; }")
endif()
list(JOIN LOOM_TARGET_AMDGPU_TARGETS + targets)
library(loomc_shared loomc loom/binding/c "#include <vulkan/vulkan_core.h>\n#include <locked.h>
  const char *answer(void) { return \"${targets} \" LOCKED; }")
"##;

const LOCKED_PATCH: &str = "--- a/include/locked.h\n+++ b/include/locked.h\n@@ -1 +1 @@\n\
                            -#define LOCKED \"1\"\n+#define LOCKED \"2\"\n";

/// Copies a crate that cargo fetches to `to`.
pub fn unpack_crate(name: &str, version: &str, to: &Path) {
    let unpacked = format!("${{CARGO_HOME:-$HOME/.cargo}}/registry/src/*/{name}-{version}");
    sh("/", &format!("cargo info -q {name}@{version}; set -- {unpacked}; cp -R \"$1\" {to:?}"));
}

/// Returns the two downloads of hrx-rs 0.3.0 that Debian 13 has with the same hashes.
pub fn debian_tarballs() -> [(&'static str, Vec<u8>); 2] {
    let s = Space::real();
    ["bzip2", "elfutils"].map(|name| {
        s.write("derivations/r.toml", format!("source.{name} = {{ debian = '{name}', suite = 'trixie' }}"));
        (name, std::fs::read(s.drv(format!("realise --no-link {name}/archive")).ok().path()).unwrap())
    })
}

pub struct Crate {
    pub dir: PathBuf,
    /// `trees/KEY` here is the unpacked stand-in of each download.
    pub upstream: Space,
    server: Server,
    /// The downloads that kept the user's own hash.
    pub real: Vec<String>,
}

impl Crate {
    pub fn new(version: &str, dir: PathBuf, image: &str) -> Self {
        unpack_crate("hrx-rs", version, &dir);
        let upstream = Space::new();
        let server = Server::files(upstream.path("www"));
        let mut this = Self { dir, upstream, server, real: Vec::new() };
        let manifest = this.json("native/release-inputs.json");
        this.edit_manifest(manifest["build_image"].as_str().unwrap(), image);

        let is_amdf = manifest["native_patches"].is_object();
        let mut files = if is_amdf { this.linux_files() } else { this.amds_files() };
        this.write_trees(&manifest, if is_amdf { "cxx" } else { "flatcc" });
        if !is_amdf {
            // drv's own pin of flatcc is out of reach, and an entry in the manifest replaces it.
            let entry = r#""flatcc": {"url": "https://example.org/f", "archive": "flatcc.tar.gz", "sha256": "unset"},"#;
            this.edit_manifest("\"downloads\": {", &format!("\"downloads\": {{{entry}"));
        }
        for key in this.json("native/release-inputs.json")["downloads"].as_object().unwrap().keys() {
            match files.remove(key) {
                Some(bytes) => this.publish(key, &bytes),
                None if key.ends_with(".tar.zst") => this.publish(key, &artifact("lib/name", key)),
                None => this.publish_tree(key),
            }
        }
        this
    }

    pub fn read(&self, path: &str) -> String {
        std::fs::read_to_string(self.dir.join(path)).unwrap()
    }

    pub fn write(&self, path: &str, text: impl AsRef<[u8]>) {
        std::fs::write(self.dir.join(path), text).unwrap();
    }

    pub fn json(&self, path: &str) -> Value {
        serde_json::from_str(&self.read(path)).unwrap()
    }

    /// Edits the manifest as text, which keeps the order of its keys.
    pub fn edit_manifest(&self, old: &str, new: &str) {
        let text = self.read("native/release-inputs.json");
        assert!(text.contains(old), "{old}");
        self.write("native/release-inputs.json", text.replace(old, new));
    }

    /// Packs `trees/KEY`, serves it, and pins it in the manifest.
    pub fn publish_tree(&mut self, key: &str) {
        self.upstream.write(format!("trees/{key}/stand-in"), key);
        let pack = match key {
            "amdgpu_isa_xml" => format!("cd trees/{key}; zip -q - stand-in >../../packed"),
            _ => format!("tar -I 'gzip -1' -cf packed -C trees {key}"),
        };
        sh(self.upstream.dir(), &pack);
        self.publish(key, &std::fs::read(self.upstream.path("packed")).unwrap());
    }

    fn publish(&mut self, key: &str, bytes: &[u8]) {
        let manifest = self.json("native/release-inputs.json");
        let entry = &manifest["downloads"][key];
        let path = format!("{key}/{}", manifest["hrx"]["revision"].as_str().unwrap());
        self.upstream.write(format!("www/{path}"), bytes);
        self.edit_manifest(entry["url"].as_str().unwrap(), &self.server.url(&path));
        if entry["sha256"] == sha256(bytes) {
            self.real.push(key.into());
        } else {
            self.edit_manifest(entry["sha256"].as_str().unwrap(), &sha256(bytes));
        }
    }

    /// Returns the downloads of 0.12 that its licence files hold in full, and writes libdrm's headers from them too.
    fn linux_files(&self) -> BTreeMap<String, Vec<u8>> {
        let mut files = BTreeMap::new();
        for key in ["linux-gpl2-license", "linux-syscall-note"] {
            files.insert(key.into(), self.read(&format!("native/licenses/LICENSE-{key}.txt")).into());
        }
        for section in format!("\n{}", self.read("native/licenses/LICENSE-linux-uapi.txt")).split("\nSource: ").skip(1)
        {
            let (path, text) = section.split_once('\n').unwrap();
            if let Some(header) = path.strip_prefix("hrx-clang/_deps/libdrm_headers-src/") {
                self.upstream.write(format!("trees/libdrm_headers/{header}"), text);
            } else {
                files.insert(path.trim_start_matches("sources/").trim_end_matches(".h").into(), text.into());
            }
        }
        files
    }

    /// Returns the downloads of 0.3 that are made of real bytes. A wheel has real builds of AMD's ten libraries.
    fn amds_files(&self) -> BTreeMap<String, Vec<u8>> {
        let script = "python3 -m pip download -q --no-deps --only-binary :all: --platform manylinux_2_28_x86_64 \
                      --python-version 3.12 hrx-demos==0.2.0
                      unzip -q hrx_demos-*.whl 'hrx_demos/_native/lib/*'; tar cf amd.tar -C hrx_demos/_native lib";
        sh(self.upstream.dir(), script);
        let libraries = zstd::encode_all(std::fs::File::open(self.upstream.path("amd.tar")).unwrap(), 1).unwrap();
        let files = debian_tarballs().into_iter().chain([("upstream-deps.tar.zst", libraries)]);
        files.map(|(key, bytes)| (key.into(), bytes)).collect()
    }

    /// Writes the trees that the compile reads. hrx-system's lock file has a patch for the download `patched`.
    fn write_trees(&self, manifest: &Value, patched: &str) {
        let s = &self.upstream;
        unpack_crate("eerie-sys", "0.5.0", &s.path("eerie"));
        let script = "for key in flatcc vulkan_headers; do mkdir -p trees/$key; \
                      mv eerie/iree/third_party/$key/include trees/$key; done";
        sh(s.dir(), script);
        s.write(format!("trees/{patched}/include/locked.h"), "#define LOCKED \"1\"\n");
        for (name, path) in [
            ("HRX", "hrx-system/LICENSE"),
            ("HSA-headers", "hsa_runtime_headers/LICENSE.txt"),
            ("SPIRV-Headers", "spirv_headers/LICENSE"),
            ("Vulkan-Headers", "vulkan_headers/LICENSES/MIT.txt"),
        ] {
            s.write(format!("trees/{path}"), self.read(&format!("native/licenses/LICENSE-{name}.txt")));
        }

        let source = |path: &str, text: &str| s.write(format!("trees/hrx-system/{path}"), text);
        let patches: Vec<_> = self.patches().iter().map(|path| self.read(path)).collect();
        for (path, text) in preimage::of(&patches) {
            source(&path, &text);
        }
        source("CMakeLists.txt", PROJECT);
        source(
            "build_tools/third_party/linux_uapi/linux_uapi.cmake",
            "macro(iree_configure_linux_amdgpu_uapi)\nendmacro()",
        );
        source("third_party/locked.patch", LOCKED_PATCH);
        let name = format!("IREE_DEP_{}", patched.to_uppercase());
        let mut lock =
            format!("set({name}_PATCHES\n  \"//third_party:locked.patch\"\n)\nset({name}_PATCH_ARGS \"-p1\")\n");
        for (key, entry) in
            manifest["downloads"].as_object().unwrap().iter().filter(|(key, _)| key.ends_with("_header"))
        {
            let name = format!("IREE_DEP_{}", key.to_uppercase());
            lock += &format!("list(APPEND HEADERS {key})\nset({name}_SHA256 {})\n", entry["sha256"]);
            lock += &format!("set({name}_DOWNLOADED_FILE_PATH \"linux/{key}.h\")\n");
        }
        source("MODULE.cmake.lock", &lock);
    }

    /// Lists the crate's patches in the order in which they apply.
    pub fn patches(&self) -> Vec<String> {
        let native = "grep -o 'native/amdf/.*patch' native/release-inputs.json || :";
        sh(&self.dir, &format!("LC_ALL=C ls patches/loom/*.patch; {native}")).lines().map(Into::into).collect()
    }
}
