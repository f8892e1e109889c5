//! Makes a source tree to which a series of real patches applies, from the lines that those patches quote.

use std::collections::BTreeMap;

/// A line of the file as patched so far. `text` is `None` until a hunk quotes the line.
#[derive(Clone)]
struct Line {
    text: Option<String>,
    /// The line's index in the unpatched file. A line that a patch added has none.
    origin: Option<usize>,
}

#[derive(Default)]
struct File {
    lines: Vec<Line>,
    unpatched: Vec<Option<String>>,
    is_new: bool,
}

impl File {
    /// Applies a hunk at the position nearest to `start` where it contradicts no line that is known.
    fn apply(&mut self, start: usize, hunk: &[&str]) {
        let old: Vec<_> = hunk.iter().filter(|line| !line.starts_with('+')).map(|line| text_of(line)).collect();
        let fits = |&position: &usize| {
            let lines = self.lines.iter().skip(position);
            lines.zip(&old).all(|(line, quoted)| line.text.as_ref().is_none_or(|text| text == quoted))
        };
        let position = (0..).flat_map(|offset| [start + offset, start.saturating_sub(offset)]).find(fits).unwrap();
        while self.lines.len() < position + old.len() {
            self.lines.push(Line { text: None, origin: Some(self.unpatched.len()) });
            self.unpatched.push(None);
        }
        let mut next = position;
        for line in hunk {
            let text = Some(text_of(line).to_owned());
            if line.starts_with('+') {
                self.lines.insert(next, Line { text, origin: None });
                next += 1;
                continue;
            }
            if let Some(origin) = self.lines[next].origin {
                self.unpatched[origin].clone_from(&text);
            }
            if line.starts_with('-') {
                self.lines.remove(next);
            } else {
                self.lines[next].text = text;
                next += 1;
            }
        }
    }
}

fn text_of(line: &str) -> &str {
    line.get(1..).unwrap_or_default()
}

/// Parses `-START,COUNT` or `+START,COUNT` of a hunk's header.
fn range(word: &str) -> (usize, usize) {
    let (start, count) = word[1..].split_once(',').unwrap_or((&word[1..], "1"));
    (start.parse().unwrap(), count.parse().unwrap())
}

/// Returns the text of each file that `patches` change. A line that no patch quotes holds its own number.
pub fn of(patches: &[String]) -> BTreeMap<String, String> {
    let mut files = BTreeMap::<String, File>::new();
    let mut lines = patches.iter().flat_map(|patch| patch.lines());
    let mut path = "";
    let mut previous = "";
    while let Some(line) = lines.next() {
        if let Some(name) = line.strip_prefix("+++ b/") {
            path = name.split('\t').next().unwrap();
            files.entry(path.into()).or_default().is_new |= previous == "--- /dev/null";
        } else if let ["@@", old, new, ..] = line.split(' ').collect::<Vec<_>>()[..] {
            let (_, mut old_left) = range(old);
            let (start, mut new_left) = range(new);
            let mut hunk = Vec::new();
            while old_left + new_left > 0 {
                let line = lines.next().unwrap();
                old_left -= usize::from(!line.starts_with('+'));
                new_left -= usize::from(!line.starts_with('-'));
                hunk.push(line);
            }
            files.get_mut(path).unwrap().apply(start.saturating_sub(1), &hunk);
        }
        previous = line;
    }
    let text = |file: File| {
        let lines = file.unpatched.into_iter().zip(1..);
        lines.map(|(line, number)| line.unwrap_or_else(|| format!("line {number}")) + "\n").collect()
    };
    files.into_iter().filter(|(_, file)| !file.is_new).map(|(path, file)| (path, text(file))).collect()
}
