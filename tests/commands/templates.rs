//! The built-in templates cache a user's project with no change to its recipe.

use super::*;

const CMAKE: &str = r#"
cmake_minimum_required(VERSION 3.16)
project(example C)
add_custom_command(OUTPUT generated.h
  COMMAND sh ${CMAKE_SOURCE_DIR}/generate.sh > generated.h
  COMMAND cd . && export A=1
  COMMAND B=2 env > /dev/null
  COMMAND if true\; then true\; fi)
add_library(example one.c two.c generated.h)
target_include_directories(example PRIVATE ${CMAKE_BINARY_DIR} ${CMAKE_INSTALL_PREFIX}/include)
target_link_libraries(example PRIVATE -L${CMAKE_INSTALL_PREFIX}/lib -ldep)
install(TARGETS example)
"#;

const MESON: &str = "project('example', 'c')\nshared_library('example', 'one.c', 'two.c', install: true)\n";

const AUTOCONF: &str = "AC_INIT([example], [1])\nAM_INIT_AUTOMAKE([foreign])\nAC_PROG_CC\nLT_INIT([disable-static])\nAC_CONFIG_FILES([Makefile])\nAC_OUTPUT\n";
const AUTOMAKE: &str = "lib_LTLIBRARIES = libexample.la\nlibexample_la_SOURCES = one.c two.c\n";

struct Example(Space);

impl Example {
    fn new(files: &[(&str, &str)]) -> Self {
        let space = Space::real();
        for (name, text) in files {
            space.write(format!("derivations/src/{name}"), text);
        }
        // The store outlasts the test, so the sources must be new to it.
        let example = Self(space);
        example.edit("one");
        example.edit("two");
        example
    }

    fn edit(&self, unit: &str) {
        let path = self.0.path(format!("derivations/src/{unit}.c"));
        let old = std::fs::read_to_string(&path).unwrap_or_default();
        std::fs::write(path, format!("{old}const char *{unit}{} = {:?};\n", old.len(), self.0.dir())).unwrap();
    }

    fn declare(&self, template: &str, keys: &str, library_value: u32) {
        let recipe = format!(
            "import.builtin.builtin = true
            [build.dep]
            toolchain = 'builtin/gcc'
            script = '''mkdir $out/lib; echo 'int dep = {library_value}; char *test = {:?};' | cc -xc - -shared -o $out/lib/libdep.so'''
            [build.example]
            template = 'builtin/{template}'
            inputs = {{ src = './src' }}
            runtime = ['dep']
            {keys}",
            self.0.dir()
        );
        self.0.write("derivations/test.toml", recipe);
    }

    /// Builds, and returns the command lines that were not replayed.
    fn build(&self) -> Vec<String> {
        self.0.drv("realise example").ok();
        let report = self.0.drv("why example --commands --json").ok().json();
        assert_eq!(report["uncacheable"], 0, "{report:#}");
        report["commands"].as_array().unwrap().iter().map(|command| command["arguments"].to_string()).collect()
    }
}

fn count(commands: &[String], word: &str) -> usize {
    commands.iter().filter(|command| command.contains(word)).count()
}

/// One test builds all three, since `why` knows a build by its name and the store is shared.
#[test]
#[ignore = "needs Debian's packages"]
fn an_edit_costs_one_compile_and_a_dependencys_library_costs_only_the_link() {
    let cmake = Example::new(&[("CMakeLists.txt", CMAKE), ("generate.sh", "echo '#define A 1'")]);
    cmake.declare("cmake", "", 1);
    cmake.build();
    cmake.edit("one");
    let ran = cmake.build();
    assert_eq!([ran.len(), count(&ran, "/one.c\""), count(&ran, "-shared")], [2, 1, 1], "{ran:#?}");
    cmake.declare("cmake", "", 2);
    let ran = cmake.build();
    assert_eq!([ran.len(), count(&ran, "-shared")], [1, 1], "{ran:#?}");
    cmake.declare("cmake", "env = { flags = '-DUNUSED=1' }", 2);
    let ran = cmake.build();
    assert_eq!([ran.len(), count(&ran, "-DUNUSED")], [1, 1], "{ran:#?}");
    cmake.0.drv("realise example --check").ok();

    // A project that uses a source's size is configured again when that changes.
    let sized =
        format!("{CMAKE}file(SIZE ${{CMAKE_SOURCE_DIR}}/two.c size)\ninstall(FILES one.c DESTINATION ${{size}})\n");
    cmake.0.write("derivations/src/CMakeLists.txt", sized);
    cmake.build();
    cmake.edit("two");
    assert_eq!(count(&cmake.build(), "CMAKE_BUILD_TYPE"), 1);
    cmake.0.drv("realise example --check").ok();

    let meson = Example::new(&[("meson.build", MESON)]);
    let autotools = Example::new(&[("configure.ac", AUTOCONF), ("Makefile.am", AUTOMAKE)]);
    for (example, template, keys) in [(meson, "meson", ""), (autotools, "autotools", "env = { autoreconf = true }")] {
        example.declare(template, keys, 1);
        example.build();
        example.edit("one");
        let ran = example.build();
        assert_eq!([count(&ran, "/one.c\""), count(&ran, "/two.c\"")], [1, 0], "{ran:#?}");
        example.0.drv("realise example --check").ok();
    }
}
