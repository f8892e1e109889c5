//! Recognises a script that failed because an input, or its own copy of one, is read-only.

use std::fs::File;
use std::path::Path;

use super::Job;
use crate::derivation::{Build, Role};
use crate::text::Tail;

/// A parallel build may print this much after its first error.
const TAIL_BYTES: u64 = 16 << 10;

/// Returns the keys of the read-only inputs, if the end of the log says that a write was refused.
pub fn suspected_inputs(job: &Job, build: &Build, log: &Path) -> Vec<String> {
    let is_refusal = |line: &String| line.contains("Permission denied") || line.contains("Read-only file system");
    let tail = File::open(log).and_then(|log| Tail::read(log, TAIL_BYTES));
    if !tail.is_ok_and(|tail| tail.lines.iter().any(is_refusal)) {
        return Vec::new();
    }
    let mut keys = Vec::new();
    for (role, _) in &job.inputs {
        if let Role::Input(key) = role
            && !build.writable.contains(key)
        {
            keys.push(key.clone());
        }
    }
    keys
}
