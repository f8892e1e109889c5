//! The text and JSON of `drv why --commands`.

use std::cmp::Reverse;

use bstr::ByteSlice;
use serde_json::{Value, json};

use crate::builder::command_cache::{Command, Outcome, Report};
use crate::limit::show_duration;

/// A longer command line loses its middle. Its end is kept, since that is where a compiler's files are named.
const HEAD_WIDTH: usize = 30;
const TAIL_WIDTH: usize = 70;

/// Returns the commands that were not replayed, slowest first.
fn commands_that_ran(report: &Report) -> Vec<&Command> {
    let mut commands: Vec<_> = report.commands.iter().filter(|command| command.outcome != Outcome::Replayed).collect();
    commands.sort_by_key(|command| Reverse(command.took));
    commands
}

/// Returns a word for the outcome, and its reason.
fn describe(outcome: &Outcome) -> (&'static str, &str) {
    match outcome {
        Outcome::Replayed => ("replayed", "nothing had changed"),
        Outcome::New => ("ran", "it had no entry"),
        Outcome::Ran(change) => ("ran", change),
        Outcome::Uncacheable(reason) => ("uncacheable", reason),
    }
}

fn shortened(command: &Command) -> String {
    let line: Vec<char> = bstr::join(" ", &command.arguments).replace("\n", " ").chars().collect();
    if line.len() <= HEAD_WIDTH + TAIL_WIDTH {
        return line.into_iter().collect();
    }
    line[..HEAD_WIDTH].iter().chain(&['…']).chain(&line[line.len() - TAIL_WIDTH..]).collect()
}

pub fn text(name: &str, report: &Report, limit: usize) -> String {
    let commands = commands_that_ran(report);
    let mut text = format!("the commands of the last build of `{name}`: {}", report.counts);
    for command in commands.iter().take(limit) {
        let (outcome, reason) = describe(&command.outcome);
        text += &format!("\n{:>8}  {}\n{:8}  {outcome}: {reason}", show_duration(command.took), shortened(command), "");
    }
    if commands.len() > limit {
        text += &format!("\nand {} more, which `--limit` shows", commands.len() - limit);
    }
    text
}

pub fn json(report: &Report) -> Value {
    let commands = commands_that_ran(report).into_iter().map(|command| {
        let (outcome, reason) = describe(&command.outcome);
        json!({
            "arguments": command.arguments.iter().map(|argument| argument.to_str_lossy()).collect::<Vec<_>>(),
            "directory": command.directory.to_str_lossy(),
            "seconds": command.took.as_secs_f64(),
            "outcome": outcome,
            "reason": reason,
        })
    });
    let mut json = json!(report.counts);
    json["commands"] = commands.collect();
    json
}
