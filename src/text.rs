//! Text as people's editors save it.

use std::ops::{Index, RangeFrom};

/// A string or bytes, less the byte-order mark that Windows puts before UTF-8.
pub fn without_bom<T: AsRef<[u8]> + Index<RangeFrom<usize>> + ?Sized>(text: &T) -> &T::Output {
    const BOM: &[u8] = "\u{feff}".as_bytes();
    &text[if text.as_ref().starts_with(BOM) { BOM.len() } else { 0 }..]
}
