//! Generated patch series against `git am` and GNU patch. drv gives the same tree or refuses the patch by name.

mod history;
mod reference;

use std::collections::HashMap;
use std::ops::Range;

use bstr::ByteSlice;
use rayon::prelude::*;

use crate::support::*;
use history::{History, Tree};
use reference::Series;

const GNU_PATCH: &str = "patch -p1 --force --fuzz=0 --binary --no-backup-if-mismatch -i";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    /// The mails of `git format-patch` are applied with `git am`.
    Mailbox,
    /// drv gets only the diffs of those mails, joined.
    Joined,
    /// The output of `diff -rN` is applied with GNU patch.
    Plain,
}

/// Batches take these forms and options in turn.
const FORMS: [(Form, &str); 10] = [
    (Form::Mailbox, "-M"),
    (Form::Mailbox, "-C -U1"),
    (Form::Mailbox, "-B -M"),
    (Form::Joined, "-M --no-signature"),
    (Form::Plain, "-u"),
    (Form::Plain, "-U0"),
    (Form::Mailbox, "-C"),
    (Form::Mailbox, "--no-renames -U2"),
    (Form::Mailbox, "-B -C --attach"),
    (Form::Mailbox, "-M --full-index"),
];

/// What became of one series.
struct Verdict {
    form: Form,
    reference_applied: bool,
    drv_applied: bool,
}

fn references(form: Form, options: &str, histories: &[History], s: &Space) -> Vec<Series> {
    let dir = s.path("reference");
    std::fs::create_dir(&dir).unwrap();
    if form == Form::Plain {
        let diffs = reference::plain_diffs(histories, options, &dir).into_iter().enumerate();
        let series = diffs.map(|(number, pieces)| {
            let expected = reference::apply_each(GNU_PATCH, number, &histories[number], &pieces, &dir);
            Series { pieces, expected }
        });
        return series.collect();
    }
    let mut series = reference::git_am(reference::mails(histories, options, &dir), &dir);
    if form == Form::Joined {
        for mail in series.iter_mut().flat_map(|series| &mut series.pieces) {
            mail.drain(..=mail.find("\ndiff --git ").unwrap());
        }
    }
    series
}

/// Realises every series in one run. Returns the trees by name, and what drv said.
fn realise_all(histories: &[History], series: &[Series], s: &Space) -> (HashMap<String, Tree>, String) {
    let mut recipe = String::new();
    let mut command = s.drv("realise --keep-going --no-link");
    for (number, (history, series)) in histories.iter().zip(series).enumerate() {
        let name = format!("s{number}");
        history::write(&history.base, &s.path(format!("bases/{name}/{name}")));
        s.write(format!("derivations/{name}.patch"), series.pieces.concat());
        recipe += &format!("source.{name} = {{ path = '../bases/{name}', patches = ['./{name}.patch'] }}\n");
        command = command.arg(name);
    }
    s.write("derivations/test.toml", recipe);
    let output = Output::of(command.spawn());
    assert!(matches!(output.status.code(), Some(0 | 1)), "{}", output.stderr);
    // A run in which some step fails prints no paths.
    let objects = std::fs::read_dir(s.store().join("objects")).unwrap().map(|entry| {
        let path = entry.unwrap().path();
        let name = path.to_str().unwrap().rsplit_once('/').unwrap().1.split_once('-').unwrap().1.to_string();
        let tree = history::read(&path.join(&name));
        (name, tree)
    });
    (objects.collect(), output.stderr)
}

fn compare_batch(seed: u64, size: usize) -> Vec<Verdict> {
    let (form, options) = FORMS[seed as usize % FORMS.len()];
    let mut rng = Rng::new(seed);
    let histories: Vec<_> = (0..size).map(|_| History::random(&mut rng, form == Form::Plain)).collect();
    let s = Space::new();
    let series = references(form, options, &histories, &s);
    let (results, stderr) = realise_all(&histories, &series, &s);

    let verdicts = histories.iter().zip(&series).enumerate().map(|(number, (history, series))| {
        let ours = results.get(&format!("s{number}"));
        let patch = format!("the patch `s{number}.patch` ");
        let messages: Vec<_> = stderr.lines().filter(|line| line.contains(&patch)).collect();
        let is_right = match ours {
            None => !messages.is_empty(),
            Some(ours) if series.expected.as_ref() == Some(ours) => true,
            // The reference tools refuse some sound patches, such as git's own output for two files that swap names.
            Some(ours) if history.base == history.trees[0] => history.trees.last() == Some(ours),
            // Where the tools disagree, drv does as `git apply` does. It warns if GNU patch gives another tree.
            Some(ours) => {
                let tool = if options == "-U0" { "git apply --unidiff-zero" } else { "git apply" };
                (series.expected.is_none() || messages.iter().any(|line| line.contains("GNU patch would choose")))
                    && reference::apply_each(tool, number, history, &series.pieces, s.dir()).as_ref() == Some(ours)
            }
        };
        let text = series.pieces.concat();
        assert!(
            is_right,
            "batch {seed} ({form:?} {options}), s{number}: {messages:?}\n{}\nbase: {:?}\nours: {ours:?}\nexpected: {:?}",
            text.as_bstr(),
            history.base,
            series.expected
        );
        if ours.is_none() && series.expected.is_some() {
            println!("batch {seed} ({form:?} {options}): {}", messages[0]);
        }
        Verdict { form, reference_applied: series.expected.is_some(), drv_applied: ours.is_some() }
    });
    let verdicts: Vec<_> = verdicts.collect();
    let applied = verdicts.iter().filter(|verdict| verdict.reference_applied).count();
    println!("batch {seed} is sound: the tool applies {applied} of {size} series of the form {form:?}");
    verdicts
}

/// Returns the share of the series that `git am` applies and drv refuses.
fn compare(seeds: Range<u64>, batch_size: usize) -> f64 {
    let verdicts: Vec<_> = seeds.into_par_iter().flat_map_iter(|seed| compare_batch(seed, batch_size)).collect();
    let count = |forms: &[Form], reference_applied: bool, drv_applied: bool| {
        let outcome = (reference_applied, drv_applied);
        verdicts
            .iter()
            .filter(|it| forms.contains(&it.form) && (it.reference_applied, it.drv_applied) == outcome)
            .count()
    };
    for form in [Form::Mailbox, Form::Joined, Form::Plain] {
        let both = count(&[form], true, true);
        let neither = count(&[form], false, false);
        let only_reference = count(&[form], true, false);
        let only_drv = count(&[form], false, true);
        println!("{form:?}: both apply {both}, neither {neither}, only the tool {only_reference}, only drv {only_drv}");
        assert!(both > neither + only_reference, "too few series of the form {form:?} apply");
    }
    let refused = count(&[Form::Mailbox, Form::Joined], true, false);
    refused as f64 / (refused + count(&[Form::Mailbox, Form::Joined], true, true)) as f64
}

#[test]
fn generated_series_give_the_reference_tools_tree_or_a_refusal() {
    assert!(compare(0..10, 15) < 0.05);
}

#[test]
#[ignore = "takes minutes"]
fn slow_ten_thousand_generated_series_are_seldom_refused() {
    assert!(compare(0..400, 25) < 0.01);
}
