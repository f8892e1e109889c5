//! The last lines of a log.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

/// The end of a log, as a terminal would have left it.
pub struct Tail {
    pub lines: Vec<String>,
    /// The bytes before it.
    pub skipped: u64,
}

impl Tail {
    pub fn read(mut log: File, most_bytes: u64) -> io::Result<Self> {
        let (skipped, mut end) = (log.metadata()?.len().saturating_sub(most_bytes), Vec::new());
        log.seek(SeekFrom::Start(skipped))?;
        log.take(most_bytes).read_to_end(&mut end)?;
        // The rest of a line that was cut goes too, unless it is all there is.
        let cut = memchr::memchr(b'\n', end.trim_ascii_end()).filter(|_| skipped > 0).map_or(0, |newline| newline + 1);
        let text = String::from_utf8_lossy(&end[cut..]);
        let last_rewrite = |line: &str| line.trim_end_matches('\r').rsplit('\r').next().map(String::from);
        let lines = console::strip_ansi_codes(&text).lines().filter_map(last_rewrite).collect();
        Ok(Self { lines, skipped: skipped + cut as u64 })
    }
}
