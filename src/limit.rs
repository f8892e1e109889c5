//! The stated limits on input, and sizes and durations as people type them.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytesize::{ByteSize, GIB, MIB, TIB};
use serde::{Deserialize, Deserializer, de};

pub static UNPACKED_SIZE: Limit = Limit::bytes("unpacked_size", "the size of one tree", TIB);
pub static ENTRIES: Limit = Limit::count("entries", "the number of entries in one tree", 2_000_000);
pub static PATH_DEPTH: Limit = Limit::count("path_depth", "the depth of a path", 256);
pub static DOWNLOAD_SIZE: Limit = Limit::bytes("download_size", "the size of one download", 256 * GIB);
pub static RECIPE_SIZE: Limit = Limit::bytes("recipe_size", "the size of a recipe, manifest or lock", 64 * MIB);
pub static PATCH_SIZE: Limit = Limit::bytes("patch_size", "the size of a patch or a patched file", 512 * MIB);
pub static LISTING_SIZE: Limit = Limit::bytes("listing_size", "the size of a listing from a cache", 512 * MIB);
pub static REPLY_SIZE: Limit = Limit::bytes("reply_size", "the size of a record or of a registry's reply", 16 * MIB);

pub static ALL: [&Limit; 8] =
    [&UNPACKED_SIZE, &ENTRIES, &PATH_DEPTH, &DOWNLOAD_SIZE, &RECIPE_SIZE, &PATCH_SIZE, &LISTING_SIZE, &REPLY_SIZE];

/// Returns how many threads one task may use to read or write files: one for each core, and at most 8.
pub fn threads_per_task() -> usize {
    std::thread::available_parallelism().map_or(1, |cores| cores.get().min(8))
}

/// A bound that holds for the whole process. The settings may change it at start-up.
#[derive(Debug)]
pub struct Limit {
    pub key: &'static str,
    what: &'static str,
    in_bytes: bool,
    value: AtomicU64,
}

impl Limit {
    const fn bytes(key: &'static str, what: &'static str, value: u64) -> Self {
        Self { key, what, in_bytes: true, value: AtomicU64::new(value) }
    }

    const fn count(key: &'static str, what: &'static str, value: u64) -> Self {
        Self { key, what, in_bytes: false, value: AtomicU64::new(value) }
    }

    pub fn get(&self) -> u64 {
        self.value.load(Relaxed)
    }

    pub fn set(&self, value: u64) {
        self.value.store(value, Relaxed);
    }

    pub fn variable(&self) -> String {
        format!("DRV_LIMIT_{}", self.key.to_uppercase())
    }

    pub fn check(&'static self, amount: u64) -> Result<(), Exceeded> {
        if amount > self.get() { Err(Exceeded(self)) } else { Ok(()) }
    }

    /// Reads to the end, and fails as soon as the limit is exceeded.
    pub fn read(&'static self, reader: impl io::Read) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        io::Read::read_to_end(&mut reader.take(self.get().saturating_add(1)), &mut bytes)?;
        self.check(bytes.len() as u64)?;
        Ok(bytes)
    }

    fn shown(&self) -> String {
        if self.in_bytes { show_size(self.get()) } else { self.get().to_string() }
    }
}

/// The message includes the remedy, because this error is often wrapped in an `io::Error`, which has no hint.
#[derive(Debug, thiserror::Error)]
#[error(
    "{} is past the limit of {}; `limits.{}` in the settings or `{}` raises it",
    .0.what, .0.shown(), .0.key, .0.variable()
)]
pub struct Exceeded(&'static Limit);

impl From<Exceeded> for io::Error {
    fn from(error: Exceeded) -> Self {
        Self::other(error)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum UnitError {
    #[error("`{0}` is not a size; write one like `200G`, `200GiB` or `1.5 TB`")]
    Size(String),
    #[error("`{0}` is not a duration; write one like `90min`, `30d` or `2 weeks`")]
    Duration(String),
}

/// Parses a size. `G` and `GB` are powers of ten, and `GiB` is a power of two.
pub fn parse_size(text: &str) -> Result<u64, UnitError> {
    text.trim().parse().map(|ByteSize(bytes)| bytes).map_err(|_| UnitError::Size(text.into()))
}

/// Parses a duration. `M` is months and `m` is minutes. Case does not matter for any other unit.
pub fn parse_duration(text: &str) -> Result<Duration, UnitError> {
    let parse = |text: &str| humantime::parse_duration(text.trim());
    parse(text).or_else(|_| parse(&text.to_lowercase())).map_err(|_| UnitError::Duration(text.into()))
}

/// Reads a duration in the settings.
pub fn deserialize_duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    parse_duration(&String::deserialize(deserializer)?).map_err(de::Error::custom)
}

pub fn show_size(bytes: u64) -> String {
    ByteSize(bytes).to_string()
}

/// Formats a duration with at most two units: `0.4s`, `12s`, `3m 05s`, `2h 10m`, `4d 2h`.
pub fn show_duration(duration: Duration) -> String {
    match duration.as_secs() {
        0..10 => format!("{:.1}s", duration.as_secs_f64()),
        s @ 10..60 => format!("{s}s"),
        s @ 60..3600 => format!("{}m {:02}s", s / 60, s % 60),
        s @ 3600..86400 => format!("{}h {:02}m", s / 3600, s / 60 % 60),
        s => format!("{}d {}h", s / 86400, s / 3600 % 24),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_durations_are_taken_as_people_type_them() {
        for (text, bytes) in [("200G", 200_000_000_000), (" 200gib ", 200 * GIB), ("1.5 TB", 1_500_000_000_000)] {
            assert_eq!(parse_size(text).unwrap(), bytes, "{text}");
        }
        for (text, days) in [("30d", 30), ("2 weeks", 14), (" 1 day ", 1), ("48h", 2), ("30D", 30), ("2 Weeks", 14)] {
            assert_eq!(parse_duration(text).unwrap().as_secs(), days * 86400, "{text}");
        }
        assert!(["", "1,5G", "-1G", "big"].iter().all(|text| parse_size(text).is_err()));
        assert!(parse_duration("30").is_err());
    }
}
