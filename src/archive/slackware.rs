//! Writing a Slackware repository: `NAME-VERSION-ARCH-BUILD.txz` packages, and the `PACKAGES.TXT` that lists them.

use std::io;
use std::path::Path;

use super::pack::{self, Measured};
use super::{Codec, Component, compress::compressed};
use crate::tree::{EPOCH, Source};

/// A `slack-desc` has exactly this many lines, each this wide at most after the package's name.
const LINES: usize = 11;
const WIDTH: usize = 70;

/// Fills the empty directory `dir`.
pub fn write(packages: &[Component], source: &dyn Source, dir: &Path) -> io::Result<()> {
    let date = jiff::Timestamp::constant(EPOCH as i64, 0).strftime("%a %b %e %H:%M:%S UTC %Y");
    let mut list = format!("PACKAGES.TXT;  {date}\n\n");
    for package in packages {
        let version = package.about.version.clone().unwrap_or_else(|| package.hash.short()[..8].into());
        // The tools find the fields by counting hyphens from the right, so only the name may have any.
        let name = field(&package.name, "+._-", '-');
        let version = field(&version, "+._", '_');
        let file = format!("{name}-{version}-x86_64-1drv.txz");
        let description = describe(&name, package);
        let mut out = fs_err::File::create_new(dir.join(&file))?;
        let mut plain_size = 0;
        compressed(Codec::Xz, &mut out, |out| {
            let mut plain = Measured::new(out);
            pack::write(&mut plain, |tar| {
                // `installpkg` expects `./` first, and no other name to start that way.
                tar.dir(b".", 0o755)?;
                tar.dir(b"install", 0o755)?;
                tar.text("install/slack-desc", &description)?;
                tar.root(&package.tree, source)
            })?;
            plain_size = plain.size;
            Ok(())
        })?;
        list += &format!(
            "PACKAGE NAME:  {file}\nPACKAGE LOCATION:  .\nPACKAGE SIZE (compressed):  {} K\n\
             PACKAGE SIZE (uncompressed):  {} K\nPACKAGE DESCRIPTION:\n{description}\n",
            out.metadata()?.len().div_ceil(1024),
            plain_size.div_ceil(1024),
        );
    }
    fs_err::write(dir.join("PACKAGES.TXT"), list)
}

fn field(text: &str, allowed: &str, instead: char) -> String {
    text.chars().map(|c| if c.is_ascii_alphanumeric() || allowed.contains(c) { c } else { instead }).collect()
}

/// Returns a `slack-desc`. Its first line has a summary. A description too long for that follows as a paragraph.
fn describe(name: &str, package: &Component) -> String {
    let words: Vec<_> = package.about.description.iter().flat_map(|text| text.split_whitespace()).collect();
    let summary = format!("{name} ({})", words.join(" "));
    let mut lines = vec![name.to_string(), String::new()];
    if summary.chars().count() > WIDTH {
        lines.extend(wrap(words));
        lines.truncate(LINES - 2);
        lines.push(String::new());
    } else if !words.is_empty() {
        lines[0] = summary;
    }
    lines.extend(package.about.homepage.iter().map(|url| url.split_whitespace().collect()));
    lines.resize(LINES, String::new());
    lines.iter().map(|line| format!("{name}: {line}").trim_end().to_string() + "\n").collect()
}

fn wrap(words: Vec<&str>) -> Vec<String> {
    let mut lines = Vec::<String>::new();
    for word in words {
        match lines.last_mut() {
            Some(line) if line.chars().count() + 1 + word.chars().count() <= WIDTH => *line += &format!(" {word}"),
            _ => lines.push(word.into()),
        }
    }
    lines
}
