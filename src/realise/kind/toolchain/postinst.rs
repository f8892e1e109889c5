//! Finds the `update-alternatives --install` commands of a maintainer script, without running it.
//!
//! This follows variables, functions and `for` loops over words, which covers most of Debian's scripts. It ignores
//! conditions: a command counts if the file that it names exists. A command that needs more of the shell is reported.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

/// Real scripts stay far below these limits, which cut off one that recurses or grows without end.
const MAX_EXPANSION: usize = 16 << 10;
const MAX_STEPS: usize = 20_000;
const MAX_DEPTH: usize = 16;

/// One provider of a group of links.
#[derive(Debug, PartialEq, Eq)]
pub struct Alternative {
    pub group: String,
    pub priority: i32,
    /// Each link with its target. The master link comes first, and the slave links follow.
    pub links: Vec<(String, String)>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Script {
    pub alternatives: Vec<Alternative>,
    /// Whether some command, or a part of one, could not be read.
    pub is_incomplete: bool,
}

type Variables = HashMap<String, String>;

struct Shell<'a> {
    lines: &'a [&'a str],
    variables: Variables,
    /// The lines of each function's body.
    functions: HashMap<String, Range<usize>>,
    /// The words that `echo` has printed since the last command substitution began.
    output: Vec<String>,
    /// The lines whose commands are still to be read.
    unread: HashSet<usize>,
    steps: usize,
    script: Script,
}

pub fn parse(text: &str) -> Script {
    let text = text.replace("\\\n", " ");
    let lines: Vec<_> = text.lines().map(str::trim).filter(|line| !line.starts_with('#')).collect();
    let is_command =
        |&index: &usize| lines[index].contains("update-alternatives") && lines[index].contains("--install");
    let mut shell = Shell {
        lines: &lines,
        variables: Variables::new(),
        functions: HashMap::new(),
        output: Vec::new(),
        unread: (0..lines.len()).filter(is_command).collect(),
        steps: 0,
        script: Script::default(),
    };
    if !shell.unread.is_empty() {
        shell.run(0..lines.len(), 0);
    }
    shell.script.is_incomplete |= !shell.unread.is_empty();
    shell.script
}

impl Shell<'_> {
    fn run(&mut self, mut block: Range<usize>, depth: usize) {
        while let Some(index) = block.next() {
            self.steps += 1;
            if self.steps > MAX_STEPS || depth > MAX_DEPTH {
                self.script.is_incomplete = true;
                return;
            }
            let line = self.lines[index];
            // A line with an open quotation mark stays unread.
            let Some(words) = shlex::split(line) else { continue };
            let words: Vec<_> = words.iter().map(|word| word.trim_end_matches(';')).collect();
            if self.unread.remove(&index) || words.contains(&"--install") {
                let mut arguments = self.fields(&words);
                if arguments.pop_if(|last| last == "$(").is_some() {
                    self.output.clear();
                    let body = self.take_body(&mut block, "$(", ")");
                    self.run(body, depth + 1);
                    arguments.append(&mut self.output);
                }
                self.script.add_command(&arguments);
            } else if let Some((name, "" | "{")) = line.split_once("()").map(|(name, rest)| (name.trim(), rest.trim()))
            {
                let body = self.take_body(&mut block, "() {", "}");
                self.functions.insert(name.into(), body);
            } else if let ["for", name, "in", values @ ..] = &words[..] {
                let body = self.take_body(&mut block, "do", "done");
                for value in self.fields(values.strip_suffix(&["do"]).unwrap_or(values)) {
                    self.variables.insert(name.to_string(), value);
                    self.run(body.clone(), depth + 1);
                }
            } else {
                self.run_simple_command(&words, depth);
            }
        }
    }

    /// Takes the lines of a compound command off the start of `block`. A nested one starts after a line that ends in
    /// `opener`.
    fn take_body(&self, block: &mut Range<usize>, opener: &str, closer: &str) -> Range<usize> {
        let start = block.start;
        let mut open = 1;
        for index in block.by_ref() {
            let line = self.lines[index];
            // The command's own `do` may stand on its first line.
            if line.ends_with(opener) && !(index == start && line == opener) {
                open += 1;
            } else if line.starts_with(closer) {
                open -= 1;
            }
            if open == 0 {
                return start..index;
            }
        }
        start..block.end
    }

    fn run_simple_command(&mut self, words: &[&str], depth: usize) {
        if let ["echo", printed @ ..] = words {
            self.output.extend(self.fields(printed));
        } else if let Some(position) = words.iter().position(|word| self.functions.contains_key(*word)) {
            for (number, argument) in (1..).zip(self.fields(&words[position + 1..])) {
                self.variables.insert(format!("{number}"), argument);
            }
            self.run(self.functions[words[position]].clone(), depth + 1);
        } else {
            let assignments = words.iter().skip_while(|word| matches!(**word, "local" | "export" | "readonly"));
            for (name, value) in assignments.map_while(|word| word.split_once('=')) {
                self.variables.insert(name.into(), expand(value, &self.variables));
            }
        }
    }

    /// Expands the variables in `words`, and splits the result at white space.
    fn fields(&self, words: &[&str]) -> Vec<String> {
        expand(&words.join(" "), &self.variables).split_whitespace().map(String::from).collect()
    }
}

/// Replaces `$NAME` and `${NAME}`. Unknown variables stay as they are.
fn expand(text: &str, variables: &Variables) -> String {
    let mut pieces = text.split('$');
    let mut expanded = String::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let name_length = piece.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(piece.len());
        let braced = piece.strip_prefix('{').and_then(|inside| inside.split_once('}'));
        let (name, rest) = braced.unwrap_or(piece.split_at(name_length));
        match variables.get(name) {
            Some(value) if expanded.len() + value.len() < MAX_EXPANSION => expanded.extend([value, rest]),
            _ => expanded.extend(["$", piece]),
        }
    }
    expanded
}

fn is_literal(word: &str) -> bool {
    !word.contains(['$', '`', '*'])
}

impl Script {
    fn add_command(&mut self, words: &[String]) {
        let words: Vec<_> = words.iter().map(String::as_str).collect();
        for (position, _) in words.iter().enumerate().filter(|(_, word)| **word == "--install") {
            self.is_incomplete |= self.add_alternative(&words[position + 1..]).is_none();
        }
    }

    /// Reads `LINK NAME PATH PRIORITY [--slave LINK NAME PATH]…`. Returns `None` if any of it is not understood.
    fn add_alternative(&mut self, arguments: &[&str]) -> Option<()> {
        let ([link, group, target, priority], mut rest) = arguments.split_first_chunk()?;
        if ![link, group, target].into_iter().all(|word| is_literal(word)) {
            return None;
        }
        let links = vec![(link.to_string(), target.to_string())];
        let priority = priority.parse().ok()?;
        let alternative = self.alternatives.push_mut(Alternative { group: group.to_string(), priority, links });
        loop {
            match rest {
                ["--slave", link, _, target, more @ ..] if is_literal(link) && is_literal(target) => {
                    alternative.links.push((link.to_string(), target.to_string()));
                    rest = more;
                }
                ["--quiet" | "--force" | "--verbose", more @ ..] => rest = more,
                [word, ..] if *word == "--slave" || !is_literal(word) => return None,
                _ => return Some(()),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SCRIPT: &str = r#"#!/bin/sh
base=/usr/lib/tool-2
tools='one two'
# update-alternatives --install /usr/bin/old old /usr/bin/older 1
for i in $tools; do
    slave="--slave /usr/bin/$i-doc $i-doc $base/$i.txt"
    update-alternatives --quiet \
        --install /usr/bin/$i $i "${base}/bin/$i" 20 $slave || true
done
if true; then update-alternatives --install /bin/x x /bin/y -5; fi
also () {
    from=$1 to=$2
    echo "--slave /bin/$from $from /bin/$to"
}
update-alternatives --install /bin/p p /bin/q 1 $(
    for end in a b
    do
        also p$end q$end
    done
)
"#;

    fn links(script: &Script) -> Vec<String> {
        let all = script.alternatives.iter().flat_map(|it| it.links.iter().map(|link| (it.priority, link)));
        all.map(|(priority, (link, target))| format!("{priority} {link} {target}")).collect()
    }

    #[test]
    fn variables_functions_and_loops_are_followed() {
        let script = parse(SCRIPT);
        assert!(!script.is_incomplete);
        assert_eq!(
            links(&script),
            [
                "20 /usr/bin/one /usr/lib/tool-2/bin/one",
                "20 /usr/bin/one-doc /usr/lib/tool-2/one.txt",
                "20 /usr/bin/two /usr/lib/tool-2/bin/two",
                "20 /usr/bin/two-doc /usr/lib/tool-2/two.txt",
                "-5 /bin/x /bin/y",
                "1 /bin/p /bin/q",
                "1 /bin/pa /bin/qa",
                "1 /bin/pb /bin/qb",
            ]
        );
    }

    #[test]
    fn what_needs_a_shell_is_reported() {
        let script = parse("update-alternatives --install /a a /b 1 $(slaves)");
        assert!(script.is_incomplete);
        assert_eq!(links(&script), ["1 /a /b"]);
        assert_eq!(parse("update-alternatives --install /$1 a /b 1"), Script { is_incomplete: true, ..parse("") });
    }

    #[test]
    fn a_mutated_script_never_gives_an_unexpanded_link() {
        crate::fuzz::rounds(1000, |rng| {
            let script = parse(&String::from_utf8_lossy(&rng.mutate(SCRIPT.as_bytes())));
            assert!(links(&script).iter().all(|link| is_literal(link)));
        });
    }
}
