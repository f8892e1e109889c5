//! The last lines of a log.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

/// A tail is the end of a log, as a terminal would have shown it.
pub struct Tail {
    pub lines: Vec<String>,
    /// This many bytes come before the tail.
    pub skipped: u64,
}

impl Tail {
    pub fn read(mut log: File, max_bytes: u64) -> io::Result<Self> {
        let skipped = log.metadata()?.len().saturating_sub(max_bytes);
        let mut end = Vec::new();
        log.seek(SeekFrom::Start(skipped))?;
        log.take(max_bytes).read_to_end(&mut end)?;
        // A first line that was cut short is dropped, unless it is the only one.
        let cut = memchr::memchr(b'\n', end.trim_ascii_end()).filter(|_| skipped > 0).map_or(0, |newline| newline + 1);
        let text = String::from_utf8_lossy(&end[cut..]);
        let last_rewrite = |line: &str| line.trim_end_matches('\r').rsplit('\r').next().map(String::from);
        let lines = console::strip_ansi_codes(&text).lines().filter_map(last_rewrite).collect();
        Ok(Self { lines, skipped: skipped + cut as u64 })
    }
}
