//! The warnings of a build's script. Nobody reads the log of a build that succeeded, so drv repeats them.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use bstr::ByteSlice;
use bstr::io::BufReadExt;

use crate::text::clipped;
use crate::watch::Watch;

const PREFIX: &str = "drv-warning: ";
const MAX_WARNINGS: usize = 100;
const MAX_LENGTH: usize = 1000;

/// Shows the lines of `log` that start with the prefix. A build that printed nothing has no log.
pub fn report(log: &Path, name: &str, watch: &Watch) {
    let Ok(file) = File::open(log) else { return };
    let mut shown = 0;
    let read = BufReader::new(file).for_byte_line(|line| {
        let Some(text) = line.strip_prefix(PREFIX.as_bytes()) else { return Ok(true) };
        if shown == MAX_WARNINGS {
            watch.warn(format!("`{name}` has more warnings, which `drv log {name}` shows"));
            return Ok(false);
        }
        watch.warn(format!("`{name}`: {}", clipped(&text.to_str_lossy(), MAX_LENGTH)));
        shown += 1;
        Ok(true)
    });
    if let Err(cause) = read {
        watch.warn(format!("the log of `{name}` could not be searched for warnings: {cause}"));
    }
}
