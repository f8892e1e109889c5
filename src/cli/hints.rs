//! A command that a hint names must act on the same recipes and store as this run, so it is given this run's flags.

use clap::{ArgMatches, Command, CommandFactory};

use super::Cli;

/// Each flag has its id in clap and its spelling.
const RECIPE_FLAGS: [(&str, &str); 3] = [("file", "-f"), ("set", "--set"), ("overrides", "--override")];
const STORE_FLAG: (&str, &str) = ("store", "--store");
/// These commands use the store, but no recipes.
const STORE_COMMANDS: [&str; 2] = ["gc", "roots"];

/// Adds this run's flags to each `` `drv COMMAND …` `` in `text`.
pub fn with_flags(text: &str) -> String {
    if !text.contains("`drv ") {
        return text.into();
    }
    let cli = Cli::command();
    match cli.clone().try_get_matches() {
        Ok(matches) => add_flags(text, &cli, &matches),
        Err(_) => text.into(),
    }
}

fn add_flags(text: &str, cli: &Command, matches: &ArgMatches) -> String {
    let mut pieces = text.split("`drv ");
    let mut result = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (command, rest) = piece.split_at(piece.find('`').unwrap_or(0));
        // What follows `--` belongs to the user's own program.
        let (command, program) = command.split_at(command.find(" -- ").unwrap_or(command.len()));
        let flags: String = missing_flags(command, cli, matches).into_iter().map(|flag| format!(" {flag}")).collect();
        result += &format!("`drv {command}{flags}{program}{rest}");
    }
    result
}

/// Returns the flags of this run that the hinted command takes and does not have yet, quoted for a shell.
fn missing_flags(hinted: &str, cli: &Command, matches: &ArgMatches) -> Vec<String> {
    let name = hinted.split(' ').next().unwrap_or_default();
    let hinted_reads_recipes = cli.find_subcommand(name).is_some_and(reads_recipes);
    let (command, matches) = innermost(cli, matches);
    let mut wanted = Vec::new();
    if hinted_reads_recipes && reads_recipes(command) {
        wanted.extend(RECIPE_FLAGS);
    }
    if hinted_reads_recipes || STORE_COMMANDS.contains(&name) {
        wanted.push(STORE_FLAG);
    }
    let mut flags = Vec::new();
    for (id, flag) in wanted {
        for value in matches.get_raw(id).into_iter().flatten().map(|value| value.to_string_lossy()) {
            let key = if matches!(id, "set" | "overrides") { value.split_inclusive('=').next() } else { None };
            if !hinted.contains(&format!(" {flag} {}", key.unwrap_or_default())) {
                flags.push(format!("{flag} {}", quoted(&value)));
            }
        }
    }
    flags
}

/// `shlex` also quotes `=` and `,`, which nearly every value has and which mean nothing to a shell in an argument.
fn quoted(value: &str) -> String {
    let is_plain = |text: &str| shlex::try_quote(text).is_ok_and(|quoted| quoted == text);
    if is_plain(&value.replace(['=', ','], "_")) {
        value.into()
    } else {
        shlex::try_quote(value).unwrap_or_default().into()
    }
}

fn reads_recipes(command: &Command) -> bool {
    command.get_arguments().any(|argument| argument.get_id() == "overrides")
}

fn innermost<'a>(command: &'a Command, matches: &'a ArgMatches) -> (&'a Command, &'a ArgMatches) {
    match matches.subcommand().and_then(|(name, matches)| Some((command.find_subcommand(name)?, matches))) {
        Some((command, matches)) => innermost(command, matches),
        None => (command, matches),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hint(arguments: &str, text: &str) -> String {
        let matches = Cli::command().get_matches_from(shlex::split(arguments).unwrap());
        add_flags(text, &Cli::command(), &matches)
    }

    #[test]
    fn a_hinted_command_gets_the_flags_that_it_takes() {
        let run = "drv realise a -j 2 -f r.toml --set gpus=a,b --override 'src=my files' --store /s";
        assert_eq!(
            hint(run, "`drv log a` has it, `drv gc` frees, and `drv hash URL` pins"),
            "`drv log a -f r.toml --set gpus=a,b --override 'src=my files' --store /s` has it, \
             `drv gc --store /s` frees, and `drv hash URL` pins"
        );
        assert_eq!(
            hint(run, "try `drv run a --set gpus=c -f other -- ls`"),
            "try `drv run a --set gpus=c -f other --override 'src=my files' --store /s -- ls`"
        );
        assert_eq!(hint("drv key public my.key", "see `drv list`"), "see `drv list`");
    }
}
