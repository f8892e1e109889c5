//! The command cache. Each test ends in the same question: does a warm cache give what a clean build gives?

mod effects;
mod launcher;
mod observations;
mod random;
mod sharing;
mod templates;
mod uncacheable;
mod upkeep;

use std::cell::Cell;

use crate::support::*;

/// How many commands were replayed, ran, and were uncacheable.
type Counts = [u64; 3];

#[track_caller]
fn counts(output: &Output, name: &str) -> Counts {
    let commands = &output.json()["commands"][name];
    ["replayed", "ran", "uncacheable"].map(|key| commands[key].as_u64().unwrap_or_else(|| panic!("{output:?}")))
}

/// A project has the build `a`, whose input `src` is a directory and whose dependency `dep` is another.
struct Project {
    space: Space,
    programs: Vec<&'static str>,
    keys: String,
    script: String,
    builds: Cell<u32>,
}

impl Project {
    fn new(script: &str) -> Self {
        Self::in_space(Space::new(), script)
    }

    fn in_space(space: Space, script: &str) -> Self {
        space.write("derivations/src/file", "one\n");
        space.write("derivations/dep/lib/library", "one\n");
        Self { space, programs: Vec::new(), keys: String::new(), script: script.into(), builds: Cell::new(0) }
    }

    /// Runs a script in `src` on the host.
    #[track_caller]
    fn change(&self, script: &str) {
        sh(self.space.path("derivations/src"), &format!("umask 022; {script}"));
    }

    /// Compiles a C program into `src`.
    fn compile(&self, name: &str, source: &str) {
        let path = self.space.write(format!("{name}.c"), source);
        self.change(&format!("cc -w -D_GNU_SOURCE -pthread {path:?} -o {name}"));
    }

    /// Returns a run of `drv realise` that is sure to build, since a comment in the script is new.
    fn realise(&self, flags: &str) -> Drv {
        self.builds.set(self.builds.get() + 1);
        let Self { keys, script, .. } = self;
        let recipe = format!(
            "source.dep.path = 'dep'\n[build.a]\ntemplate = 'sh'\ninputs = {{ src = './src' }}\ndeps = ['dep']\n{keys}\n\
             script = '''\n{script}\n# {}\n'''",
            self.builds.get()
        );
        self.space.recipe_with(&self.programs, recipe);
        self.space.drv(format!("realise a --json {flags}"))
    }

    #[track_caller]
    fn build(&self) -> Counts {
        counts(&self.realise("").ok(), "a")
    }

    /// Builds with the cache, and checks that a second build with no cache gives the same object.
    #[track_caller]
    fn build_and_check(&self) -> Counts {
        let counts = self.build();
        self.space.drv("realise a --check").ok();
        counts
    }

    fn why(&self) -> String {
        self.space.drv("why a --commands").ok().stdout
    }
}
