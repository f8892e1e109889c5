//! A suite's `Release` file: its date, and the hashes of its indexes.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use crate::derivation::Pin;

pub struct Release(pub String);

impl Release {
    pub fn field(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
    }

    /// Parses a field such as `Sat, 17 May 2025 09:52:26 UTC`. The format allows no other time zone.
    pub fn time(&self, name: &str) -> Option<Timestamp> {
        let words: Vec<_> = self.field(name)?.split_whitespace().skip(1).take(4).collect();
        let time = DateTime::strptime("%d %b %Y %H:%M:%S", words.join(" ")).ok()?;
        TimeZone::UTC.to_timestamp(time).ok()
    }

    /// Returns the hash of an index, given its path relative to the `Release` file.
    pub fn pin(&self, path: &str) -> Option<Pin> {
        let rows = self.0.lines().skip_while(|line| line.trim_end() != "SHA256:").skip(1);
        rows.take_while(|row| row.starts_with(' ')).find_map(|row| match row.split_whitespace().collect::<Vec<_>>()[..]
        {
            [sha256, _size, listed] if listed == path => Pin::parse(Some(sha256), None).ok(),
            _ => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_sha256_section_gives_pins_and_an_hour_may_have_one_digit() {
        let [a, b] = ["a", "b"].map(|digit| digit.repeat(64));
        let date = "Date: Thu, 21 Apr 2022  9:16:08 UTC";
        let release = Release(format!("{date}\nMD5Sum:\n {b} 1 x\nSHA256:\n {a}   1 x\nOther:\n {b} 1 y\n"));
        assert_eq!(release.time("Date").unwrap().to_string(), "2022-04-21T09:16:08Z");
        assert_eq!(release.pin("x").unwrap().hex(), a);
        assert_eq!(release.pin("y"), None);
    }
}
