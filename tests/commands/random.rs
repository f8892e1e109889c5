//! Random changes to a small C project. After each one, a build with a warm cache must equal a clean build.

use super::*;

/// `cc1` is GCC's own compiler, which needs no assembler, linker or system header. A step that fails is part of the output.
const SCRIPT: &str = r#"
umask $mask
step() { log=$1; shift; /drv/cached "$@" > $out/$log.log 2>&1 || echo failed >> $out/$log.log; }
step configure sh -c '
  mkdir generated
  for header in "$src"/first/*.h; do [ ! -x "$header" ] || echo "int executable_$(basename "$header" .h);"; done > config.tmp
  [ ! -s "$src/second/a.h" ] || echo "int size = $(stat -Lc %s "$src/second/a.h");" >> config.tmp
  echo "int variable = ${variable:-0}; /* $(readlink "$src/first") */" >> config.tmp
  mv config.tmp generated/config.h'
for unit in one two; do
  step $unit cc1 -quiet -nostdinc $(cat $src/flags) -Igenerated -I$src/first -I$src/second -I$prefix/include \
    $src/$unit.c -MD $unit.d -o $unit.s &
done
wait
step link sh -c 'cat one.s > library; cat two.s $prefix/lib/library >> library'
step install sh -c 'cp -a $src/second headers; chmod -R u+w headers; rm -f headers/c.h; mv headers $out/include'
find . -printf '%p %y %m\n' | sort > $out/tree
cp -r . $out/build
"#;

const DIRECTORIES: [&str; 5] = [".", "first", "second", "spare", "../dep/include"];
const HEADERS: [&str; 3] = ["a.h", "b.h", "c.h"];

struct Picker(Rng);

impl Picker {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.below(choices.len())]
    }

    fn header(&mut self) -> String {
        format!("{}/{}", self.pick(&DIRECTORIES), self.pick(&HEADERS))
    }

    /// Most values have one digit, so most edits keep a file's size, and earlier states come back often.
    fn value(&mut self) -> u32 {
        self.pick(&[1, 2, 3, 40])
    }
}

/// Makes one change, and returns its description.
fn change(project: &mut Project, rng: &mut Picker) -> String {
    let header = rng.header();
    let value = rng.value();
    let script = match rng.pick(&[0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9]) {
        0 => format!("rm -f {header}; printf '#undef V\\n#define V {value}\\n' > {header}"),
        1 => format!("rm -f {header}"),
        2 => format!("[ ! -f {header} ] || chmod {} {header}", rng.pick(&["+x", "-x"])),
        3 => format!("ln -sfn ../{}/{} {header}", rng.pick(&DIRECTORIES[1..4]), rng.pick(&HEADERS)),
        4 => format!("rm -rf first; {}", rng.pick(&["mkdir first", "ln -s spare first", "ln -s second first"])),
        5 => format!("echo {} > flags", rng.pick(&["-O0", "-O1", "-DV=9", "-iquote /in/src/spare"])),
        6 => format!("echo {value} > ../dep/lib/library"),
        7 => format!("sed -i '$s/+.*/+ {value};/' {}.c", rng.pick(&["one", "two"])),
        8 => format!("rm -f {header}; echo '#include_next <{}>' > {header}", rng.pick(&HEADERS)),
        _ => {
            let mask = rng.pick(&["022", "022", "077"]);
            let writable = rng.pick(&["", "", "writable = ['src']"]);
            project.keys = format!("env = {{ variable = '{}', mask = '{mask}' }}\n{writable}", value % 2);
            return project.keys.clone();
        }
    };
    project.change(&script);
    script
}

fn trial(seed: u64, changes: usize) {
    let mut project = Project::new(SCRIPT);
    project.programs.push(sh("/", "gcc -print-prog-name=cc1").leak().trim());
    project.keys = "env = { mask = '022' }".into();
    project.change(
        r#"mkdir first second spare ../dep/include; echo -O0 > flags; touch second/keep spare/keep ../dep/include/keep
        unit() {
          for header in $2; do printf '#if __has_include(%s)\n#include %s\n#endif\n' $header $header; done > $1.c
          printf '#ifndef V\n#define V 0\n#endif\nint %s = V + 0;\n' $1 >> $1.c
        }
        unit one '"config.h" "a.h"'; unit two '<b.h> "c.h"'"#,
    );
    let mut rng = Picker(Rng::new(seed));
    let mut history = Vec::new();
    let mut replayed = 0;
    let mut ran = 0;
    for _ in 0..changes {
        history.push(change(&mut project, &mut rng));
        let warm = project.build();
        let check = Output::of(project.space.drv("realise a --check").spawn());
        assert!(check.status.success(), "DRV_FUZZ_SEED={seed}\n{}\n{}", history.join("\n"), check.stderr);
        replayed += warm[0];
        ran += warm[1];
    }
    println!("seed {seed}: {changes} changes, {replayed} commands replayed, {ran} ran");
    assert!(replayed > changes as u64 && ran > 0, "{replayed} replayed, {ran} ran");
}

fn first_seed() -> u64 {
    std::env::var("DRV_FUZZ_SEED").map_or(0, |seed| seed.parse().unwrap())
}

#[test]
fn a_warm_cache_gives_what_a_clean_build_gives() {
    trial(first_seed(), 20);
}

#[test]
#[ignore = "slow"]
fn slow_two_thousand_changes_give_what_clean_builds_give() {
    for seed in first_seed()..first_seed() + 10 {
        trial(seed, 200);
    }
}
