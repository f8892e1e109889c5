//! Random sequences of commands, against a model of what must be in the store.
//!
//! Each derivation writes one file, which spells out its name, its version and what its inputs' files said. An object
//! is therefore known by its contents alone, with none of drv's hashes.

use std::collections::BTreeMap;
use std::time::Duration;

use super::*;

/// Each derivation's references, and its inputs for the build only.
const GRAPH: [(&[usize], &[usize]); 5] = [(&[], &[]), (&[], &[0]), (&[0], &[1]), (&[1, 2], &[]), (&[2], &[3])];

/// What an object's files say.
type Words = BTreeSet<String>;

#[derive(Default)]
struct Model {
    versions: [usize; GRAPH.len()],
    links: BTreeMap<String, Words>,
    keeps: BTreeMap<usize, Words>,
}

impl Model {
    fn word(&self, nth: usize) -> String {
        let inputs = [GRAPH[nth].0, GRAPH[nth].1].concat().into_iter().map(|input| self.word(input));
        format!("d{nth}v{}({})", self.versions[nth], inputs.collect::<String>())
    }

    fn closure(&self, nth: usize) -> Words {
        GRAPH[nth].0.iter().flat_map(|&reference| self.closure(reference)).chain([self.word(nth)]).collect()
    }

    fn recipe(&self) -> String {
        let table = |(nth, (runtime, deps)): (usize, (&[usize], &[usize]))| {
            let [runtime, deps] = [runtime, deps].map(|list| Vec::from_iter(list.iter().map(|it| format!("d{it}"))));
            let files: String = runtime.iter().chain(&deps).map(|name| format!(" $prefix/{name}")).collect();
            let script = format!("printf \"d{nth}v{}($(cat /dev/null{files}))\" > $out/d{nth}", self.versions[nth]);
            format!("[build.d{nth}]\ntemplate = 'sh'\nruntime = {runtime:?}\ndeps = {deps:?}\nscript = '{script}'\n")
        };
        GRAPH.into_iter().enumerate().map(table).collect()
    }

    /// Each object of each rooted closure, and each link's merge.
    fn rooted(&self) -> BTreeSet<Words> {
        let singles = self.links.values().chain(self.keeps.values()).flatten().map(|word| Words::from([word.clone()]));
        singles.chain(self.links.values().cloned()).collect()
    }
}

fn words(dir: &Path) -> Words {
    let files = std::fs::read_dir(dir).into_iter().flatten();
    files.map(|entry| fs::read_to_string(entry.unwrap().path()).unwrap()).collect()
}

fn stored(s: &Space) -> BTreeSet<Words> {
    let built = entries(s, "objects").into_iter().filter(|name| !name.ends_with("-host"));
    built.map(|name| words(&s.store().join("objects").join(name))).collect()
}

fn play(seed: u64, moves: usize) {
    let s = Space::new();
    let mut rng = Rng::new(seed);
    let mut model = Model::default();
    s.recipe(model.recipe());
    s.drv("keep host").ok();
    for turn in 0..moves {
        let nth = rng.below(GRAPH.len());
        let link = format!("link{}", rng.below(3));
        let pause = Duration::from_micros(100 << rng.below(13));
        match rng.below(12) {
            0 | 1 => {
                model.versions[nth] = rng.below(3);
                s.recipe(model.recipe());
            }
            2 | 3 => {
                s.drv(format!("realise d{nth} -o {link}")).ok();
                model.links.insert(link, model.closure(nth));
            }
            4 => {
                s.drv(format!("keep d{nth}")).ok();
                let closure = model.closure(nth);
                model.keeps.entry(nth).or_default().extend(closure);
            }
            5 => _ = s.drv(format!("unkeep d{nth}")).exits(model.keeps.remove(&nth).is_none().into()),
            6 => _ = model.links.remove(&link).map(|_| fs::remove_file(s.path(link)).unwrap()),
            7 => {
                let child = s.drv(format!("realise d{nth} -o {link}")).spawn();
                std::thread::sleep(pause);
                kill(child);
                if words(&s.path(&link)) == model.closure(nth) {
                    model.links.insert(link, model.closure(nth));
                }
            }
            8 => {
                let child = s.drv("gc").spawn();
                std::thread::sleep(pause);
                kill(child);
            }
            9 => _ = s.drv(["gc --keep 1", "gc --max-size 1", "gc --older-than 1s"][rng.below(3)]).ok(),
            _ => {
                s.drv("gc").ok();
                assert_eq!(stored(&s), model.rooted(), "seed {seed}, turn {turn}");
            }
        }
        assert!(stored(&s).is_superset(&model.rooted()), "seed {seed}, turn {turn}");
        for (link, closure) in &model.links {
            assert_eq!(&words(&s.path(link)), closure, "seed {seed}, turn {turn}");
        }
    }
    assert_sound_and_collectable(&s);
}

#[test]
fn no_rooted_closure_is_incomplete_and_nothing_dead_survives() {
    play(0, 80);
}

#[test]
#[ignore = "slow"]
fn slow_many_seeds() {
    (1..=20).for_each(|seed| play(seed, 100));
}
