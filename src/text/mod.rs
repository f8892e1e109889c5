//! Text from and for people: as their editors save it, and how counts, lists and times are written.

pub mod markup;
mod tail;

pub use tail::Tail;

use std::fmt::Display;
use std::ops::{Index, RangeFrom};
use std::time::SystemTime;

/// Returns a string or bytes without the byte-order mark that Windows puts before UTF-8.
pub fn without_bom<T: AsRef<[u8]> + Index<RangeFrom<usize>> + ?Sized>(text: &T) -> &T::Output {
    const BOM: &[u8] = "\u{feff}".as_bytes();
    &text[if text.as_ref().starts_with(BOM) { BOM.len() } else { 0 }..]
}

/// Returns whether `part` is the whole of a name such as `rocm/gcc`, or its last parts.
pub fn ends_with_part(name: &str, part: &str) -> bool {
    name.strip_suffix(part).is_some_and(|rest| rest.is_empty() || rest.ends_with('/'))
}

/// Writes a number with commas between the thousands.
pub fn number(count: usize) -> String {
    if count < 1000 { count.to_string() } else { format!("{},{:03}", number(count / 1000), count % 1000) }
}

/// Writes a count with its noun, as in `1 file` and `20,128 files`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

/// Lists the first few items, and says how many more there are.
pub fn some_of(items: impl ExactSizeIterator<Item = impl Display>, most: usize) -> String {
    let more = items.len().saturating_sub(most);
    let listed = items.take(most).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    if more == 0 { listed } else { format!("{listed} and {} more", number(more)) }
}

/// Returns the first `most` characters, with an ellipsis if there were more.
pub fn clipped(text: &str, most: usize) -> String {
    text.char_indices().nth(most).map_or_else(|| text.into(), |(end, _)| format!("{}…", &text[..end]))
}

/// Writes a time in the local time zone.
pub fn moment(time: SystemTime) -> String {
    jiff::ZonedDateTime::try_from(time).map_or_else(|_| "?".into(), |time| time.strftime("%F %T %Z").to_string())
}

/// Writes a time for JSON, as RFC 3339 in UTC.
pub fn timestamp(time: SystemTime) -> Option<String> {
    jiff::Timestamp::try_from(time).ok().map(|time| time.to_string())
}
