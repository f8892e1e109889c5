//! The usual reasons why two builds of one derivation differ, as far as their bytes show them.

use bstr::ByteSlice;
use serde::Serialize;

use super::inspect::{Detail, Parts};
use crate::tree::Hash;

/// These patterns, in which `0` is any digit, match the times of `__TIME__` and `date`, ISO 8601 days and `__DATE__`.
const DATES: [&str; 4] = ["00:00:00", "0000-00-00", " 00 0000", "  0 0000"];
/// This many stretches of differing bytes are searched for a date.
const MAX_STRETCHES: usize = 64;
const MARGIN: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum LikelyCause {
    Date,
    BuildId,
    MemberOrder,
    MemberHeaders,
    Order,
}

impl LikelyCause {
    pub fn words(self) -> &'static str {
        match self {
            Self::Date => "a date",
            Self::BuildId => "a random build id",
            Self::MemberOrder => "the order of its members",
            Self::MemberHeaders => "its members' dates",
            Self::Order => "the same words in another order",
        }
    }

    pub fn remedy(self) -> &'static str {
        match self {
            Self::Date => {
                "take the time from `$SOURCE_DATE_EPOCH`, as in `date -d @$SOURCE_DATE_EPOCH`; `gzip -n` writes none"
            }
            Self::BuildId => "link with `-Wl,--build-id=sha1`, which follows from the contents",
            Self::MemberOrder => "sort the list of members, as `find … | sort` and `tar --sort=name` do",
            Self::MemberHeaders => "use `ar D`, or `tar --mtime=@$SOURCE_DATE_EPOCH`",
            Self::Order => "sort what comes from a directory listing or from parallel jobs",
        }
    }
}

pub fn find(old: &[u8], new: &[u8], detail: &Detail) -> Option<LikelyCause> {
    let of_members = |members: &Parts| match members.reordered {
        true => Some(LikelyCause::MemberOrder),
        false => members.are_the_same().then_some(LikelyCause::MemberHeaders),
    };
    let by_form = match detail {
        Detail::Members(members) => of_members(members),
        // Beside other changes, a new build id is their effect.
        Detail::Sections(sections) => (sections.changed == [".note.gnu.build-id"]).then_some(LikelyCause::BuildId),
        Detail::Lines(_) => (words(old) == words(new) && old.fields().ne(new.fields())).then_some(LikelyCause::Order),
        Detail::FirstDifference(_) => {
            tar_members(old).zip(tar_members(new)).and_then(|(old, new)| of_members(&Parts::between(&old, &new)))
        }
    };
    by_form.or_else(|| (header_dates_differ(old, new) || has_date(old, new)).then_some(LikelyCause::Date))
}

fn words(text: &[u8]) -> Vec<&[u8]> {
    let mut words: Vec<_> = text.fields().collect();
    words.sort_unstable();
    words
}

fn tar_members(bytes: &[u8]) -> Option<Vec<(String, Hash)>> {
    bytes.get(257..262).filter(|magic| *magic == b"ustar")?;
    let mut archive = tar::Archive::new(bytes);
    let members = archive.entries().ok()?.map(|entry| {
        let mut entry = entry.ok().filter(|entry| entry.size() <= bytes.len() as u64)?;
        let name = entry.path_bytes().to_str_lossy().into_owned();
        Some((name, blake3::Hasher::new().update_reader(&mut entry).ok()?.finalize().into()))
    });
    members.collect()
}

/// Gzip (RFC 1952) and zip each begin with a header that holds a time.
fn header_dates_differ(old: &[u8], new: &[u8]) -> bool {
    [(&b"\x1f\x8b\x08"[..], 4..8), (b"PK\x03\x04", 10..14)]
        .into_iter()
        .any(|(magic, time)| old.starts_with(magic) && new.starts_with(magic) && old.get(time.clone()) != new.get(time))
}

pub fn common_prefix(old: &[u8], new: &[u8]) -> usize {
    const BLOCK: usize = 4096;
    let whole = BLOCK * old.chunks_exact(BLOCK).zip(new.chunks_exact(BLOCK)).take_while(|(a, b)| a == b).count();
    whole + old[whole..].iter().zip(&new[whole..]).take_while(|(a, b)| a == b).count()
}

/// Returns whether some byte that differs lies in a date on both sides.
fn has_date(old: &[u8], new: &[u8]) -> bool {
    let end = old.len().min(new.len());
    let mut at = 0;
    for _ in 0..MAX_STRETCHES {
        at += common_prefix(&old[at..], &new[at..]);
        if at == end {
            break;
        }
        if is_in_date(old, at) && is_in_date(new, at) {
            return true;
        }
        at += old[at..].iter().zip(&new[at..]).take_while(|(a, b)| a != b).count();
    }
    false
}

fn is_in_date(bytes: &[u8], at: usize) -> bool {
    let start = at.saturating_sub(MARGIN);
    let near = &bytes[start..bytes.len().min(at + MARGIN)];
    let at = at - start;
    let form: Vec<_> = near.iter().map(|&byte| if byte.is_ascii_digit() { b'0' } else { byte }).collect();
    // A fraction of a second, or the name of a day, lies just beside the part that has a fixed form.
    let written =
        DATES.iter().any(|date| form.find_iter(date).any(|found| found <= at + 4 && at < found + date.len() + 10));
    let digits = &near[form[..at].rfind_not_byteset("0").map_or(0, |other| other + 1)..];
    let seconds = digits.get(..10).and_then(|digits| digits.to_str().ok()?.parse::<i64>().ok());
    written || seconds.is_some_and(|seconds| (jiff::Timestamp::now().as_second() - seconds).abs() < 366 * 86400)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_date_is_suspected_only_where_the_bytes_differ() {
        let now = jiff::Timestamp::now().as_second();
        let stamps = [format!("t={now}123"), format!("t={now}456")];
        for (old, new, dated) in [
            ("\0\x01built 10:02:59\0", "\0\x02built 10:03:00\0", true),
            ("on 2026-01-31", "on 2026-02-01", true),
            ("Jan 31 2026", "Feb  1 2026", true),
            ("10:02:59.123456", "10:02:59.123999", true),
            (&stamps[0], &stamps[1], true),
            ("serial 9876543210", "serial 9876543211", false),
            ("at 10:02:59, by process number 17", "at 10:02:59, by process number 18", false),
            ("", "10:02:59", false),
        ] {
            assert_eq!(has_date(old.as_bytes(), new.as_bytes()), dated, "{old:?}");
        }
    }
}
