//! Finds the commands of a build that change the same file at the same time. Neither's entry could be believed.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock, Weak};

use bstr::BString;
use parking_lot::Mutex;

/// Once it is set, this holds a path that another command changed too.
type Conflict = OnceLock<BString>;

/// This maps each path to the last command that changed it, for as long as that command runs.
#[derive(Default)]
pub struct Writers(Mutex<HashMap<BString, Weak<Conflict>>>);

/// A writer stands for one command while it runs or is replayed.
pub struct Writer<'a> {
    all: &'a Writers,
    conflict: Arc<Conflict>,
}

impl Writers {
    pub fn join(&self) -> Writer<'_> {
        Writer { all: self, conflict: Arc::default() }
    }
}

impl Writer<'_> {
    pub fn claim(&self, path: &[u8]) {
        let previous = self.all.0.lock().insert(path.into(), Arc::downgrade(&self.conflict));
        if let Some(other) = previous.and_then(|other| other.upgrade())
            && !Arc::ptr_eq(&other, &self.conflict)
        {
            other.get_or_init(|| path.into());
            self.conflict.get_or_init(|| path.into());
        }
    }

    pub fn conflict(&self) -> Option<&BString> {
        self.conflict.get()
    }
}
