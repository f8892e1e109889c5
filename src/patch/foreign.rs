//! The lines of a patch that are outside its unified diffs.
//!
//! Most are prose, such as a mail's headers and message. Some describe a change that drv cannot apply, and ignoring one
//! of those would give a wrong tree.

use bstr::ByteSlice;

use super::error::Fault;
use super::hunk::Hunk;
use super::parse::Lines;
use crate::text::some_of;

/// What the text between the diffs has said so far.
#[derive(Default)]
pub struct Remarks {
    /// The lines in which a diff program notes a difference that it did not write out.
    omissions: Vec<String>,
    /// The first line of a diff that is indented, as one that a message quotes is.
    indented: Option<usize>,
    /// The current mail is in several MIME parts, whose boundaries start with `--`.
    is_multipart: bool,
    /// The current mail has this encoding, which would garble its diffs.
    encoding: Option<&'static str>,
}

/// Checks whether `line` belongs to the start of a mail, or of a commit as `git log` and `hg export` print one.
pub fn starts_mail(line: &[u8]) -> bool {
    ["From ", "From: ", "Subject: ", "commit ", "# HG changeset"].iter().any(|start| line.starts_with_str(start))
}

impl Remarks {
    pub fn start_mail(&mut self) {
        self.is_multipart = false;
        self.encoding = None;
    }

    /// Examines `line`, which was just taken from `lines` and is part of no diff.
    pub fn read(&mut self, line: &[u8], lines: &Lines) -> Result<(), Fault> {
        let next = lines.peek();
        // A cover letter has no diff, so only the mailbox's separator, which ends with a date, shows where it ends.
        if line.starts_with(b"From ")
            && line.contains(&b':')
            && line.trim_ascii_end().last().is_some_and(u8::is_ascii_digit)
        {
            self.start_mail();
        }
        if let Some(what) = other_format(line, next) {
            return Err(Fault::OtherFormat { line: lines.number(), what });
        }
        if let Some(why) = detached_part(line, lines) {
            return Err(lines.malformed(why));
        }
        if line.starts_with(b"\x1b[") && (line.contains_str("diff --git ") || line.contains_str("@@ -")) {
            return Err(Fault::Coloured);
        }
        if is_omission(line.trim_ascii_end()) {
            self.omissions.push(format!("`{}`", line.trim_ascii_end().as_bstr()));
        }
        if line.trim_ascii_start().starts_with(b"+++ ") && next.trim_ascii_start().starts_with(b"@@ -") {
            self.indented.get_or_insert(lines.number());
        }
        self.read_mime_header(line, lines)
    }

    fn read_mime_header(&mut self, line: &[u8], lines: &Lines) -> Result<(), Fault> {
        if !line.get(..8).is_some_and(|start| start.eq_ignore_ascii_case(b"content-")) {
            return Ok(());
        }
        let mut header = line.to_ascii_lowercase();
        for folded in lines.clone().take_while(|line| line.starts_with(b" ") || line.starts_with(b"\t")) {
            header.extend(folded.to_ascii_lowercase());
        }
        if let Some(value) = header.strip_prefix(b"content-type:") {
            self.is_multipart |= value.contains_str("multipart/");
            if value.replace("\"", "").contains_str("format=flowed") {
                self.encoding = Some("`format=flowed`");
            }
        } else if let Some(value) = header.strip_prefix(b"content-transfer-encoding:") {
            match value.trim_ascii() {
                // No diff can be found in such a body, so the refusal cannot wait for one.
                b"base64" if body_is_base64(lines) => return Err(Fault::Encoded("base 64")),
                b"quoted-printable" => self.encoding = Some("quoted-printable"),
                _ if self.is_multipart => self.encoding = None,
                _ => {}
            }
        }
        Ok(())
    }

    /// Refuses the text of a diff if its mail's encoding may have changed it.
    pub fn check_encoding(&self, diff: &[u8]) -> Result<(), Fault> {
        let is_escape = |bytes: &[u8]| match bytes {
            [b'=', b'\n' | b'\r', _] | [_, b'=', b'\n'] => true,
            [b'=', digits @ ..] => digits.iter().all(u8::is_ascii_hexdigit),
            _ => false,
        };
        match self.encoding {
            // Such a header may be left over from before the mail was decoded.
            Some("quoted-printable") if !diff.windows(3).any(is_escape) => Ok(()),
            Some(encoding) => Err(Fault::Encoded(encoding)),
            None => Ok(()),
        }
    }

    /// Refuses added or removed lines that follow a hunk. They are left over when someone extends a hunk by hand and
    /// does not correct its counts.
    pub fn check_after_hunk(&self, lines: &Lines) -> Result<(), Fault> {
        let mut ahead = lines.clone();
        while let Some(line) = ahead.next() {
            let is_signature = line.trim_ascii_end() == b"--";
            let is_separator = line.starts_with(b"---") || self.is_multipart && line.starts_with(b"--");
            match line {
                _ if is_signature || is_separator => break,
                [b'+' | b'-', ..] => {
                    return Err(ahead.malformed("this line is past the counts on its hunk's `@@` line"));
                }
                [b'@', b'@', ..] => return Err(ahead.malformed(DETACHED_HUNK)),
                [b' ', ..] => {}
                _ => break,
            }
        }
        Ok(())
    }

    pub fn into_warnings(self) -> Vec<String> {
        let mut warnings = Vec::new();
        if !self.omissions.is_empty() {
            let lines = some_of(self.omissions.iter(), 5);
            warnings.push(format!("lacks changes that it only mentions: {lines}; `git diff --binary` writes them out"));
        }
        if let Some(line) = self.indented {
            warnings.push(format!("has an indented diff at line {line}, which is not applied"));
        }
        warnings
    }
}

/// Checks the first line after the headers, because a header may be left over from before the mail was decoded.
fn body_is_base64(lines: &Lines) -> bool {
    let mut body = lines.clone().map(<[u8]>::trim_ascii).skip_while(|line| !line.is_empty());
    body.find(|line| !line.is_empty()).is_some_and(|line| data_encoding::BASE64.decode(line).is_ok())
}

const DETACHED_HUNK: &str = "this hunk follows no file header, or the one before has wrong line counts";

/// Names the format that starts at `line`, if it is another kind of diff.
fn other_format(line: &[u8], next: &[u8]) -> Option<&'static str> {
    let next_starts = |start: &str| next.starts_with_str(start);
    if line.starts_with(b"***************") && next_starts("*** ") && next.trim_ascii_end().ends_with(b" ****") {
        Some("a context diff (`diff -c`)")
    } else if line.starts_with(b"diff --cc ") || line.starts_with(b"diff --combined ") || line.starts_with(b"@@@ -") {
        Some("the combined diff of a merge")
    } else if is_edit_command(line) && (next_starts("< ") || next_starts("> ")) {
        Some("a diff in the default format")
    } else if line.starts_with(b"diff -") && is_edit_command(next) {
        Some("a diff in the default format or an `ed` script")
    } else {
        None
    }
}

/// Recognises a line such as `3,4c3` or `7d`.
fn is_edit_command(line: &[u8]) -> bool {
    let line = line.trim_ascii_end();
    let mut letters = line.iter().filter(|&&byte| !byte.is_ascii_digit() && byte != b',');
    line.first().is_some_and(u8::is_ascii_digit)
        && matches!(letters.next(), Some(b'a' | b'c' | b'd'))
        && letters.next().is_none()
}

/// Explains a piece of a unified diff that has lost its header.
fn detached_part(line: &[u8], lines: &Lines) -> Option<&'static str> {
    let next = lines.peek();
    let is_pair = |first: &str, second: &str| line.starts_with_str(first) && next.starts_with_str(second);
    let is_mode = |start: &str| {
        let mode = line.strip_prefix(start.as_bytes()).unwrap_or_default().trim_ascii_end();
        mode.len() == 6 && mode.iter().all(u8::is_ascii_digit)
    };
    if line.strip_prefix(b"@@ -").and_then(Hunk::parse_ranges).is_some() {
        Some(DETACHED_HUNK)
    } else if is_pair("rename from ", "rename to ")
        || is_pair("copy from ", "copy to ")
        || ["new mode ", "new file mode ", "deleted file mode "].into_iter().any(is_mode)
        || line.trim_ascii_end() == b"GIT binary patch"
    {
        Some("this line is cut off from its `diff --git` header")
    } else if is_pair("--- ", "+++ ") {
        // Quilt writes a header with no hunk for an empty file, and the next header may follow at once.
        let third = lines.clone().nth(1).unwrap_or_default();
        let is_hunk = matches!(third, [b'@' | b'+' | b'-' | b' ', ..]) && !third.starts_with(b"--- ");
        is_hunk.then_some("the lines after this file header have no valid `@@` line")
    } else {
        None
    }
}

/// Recognises the notes of GNU diff, git, Mercurial and Subversion on a difference that they do not write out.
fn is_omission(line: &[u8]) -> bool {
    const NOTES: [(&str, &str, &str); 9] = [
        ("Only in ", ": ", ""),
        ("Binary files ", " and ", " differ"),
        ("Files ", " and ", " differ"),
        ("Symbolic links ", "", " differ"),
        ("File ", " while file ", ""),
        ("Submodule ", "..", ":"),
        ("Submodule ", "...", ")"),
        ("Binary file ", "", " has changed"),
        ("Cannot display: ", "", ""),
    ];
    NOTES
        .iter()
        .any(|(start, middle, end)| line.starts_with_str(start) && line.contains_str(middle) && line.ends_with_str(end))
}
