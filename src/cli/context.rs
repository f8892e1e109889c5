//! What every command starts from: the settings, the store, and word of an interruption.

use std::cell::OnceCell;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use super::objects::store_path;
use super::settings::Settings;
use super::{Result, output, progress};
use crate::store::{Object, Store};
use crate::watch::Watch;

pub struct Context {
    pub settings: Settings,
    pub watch: Watch,
    pub json: bool,
    store: OnceCell<Store>,
    signal: Arc<AtomicUsize>,
}

impl Context {
    pub fn new(store: Option<PathBuf>, json: bool) -> Result<Self> {
        let settings = Settings::load(store)?;
        let (stop, caught) = (Arc::<AtomicBool>::default(), Arc::<AtomicUsize>::default());
        for signal in [SIGINT, SIGTERM] {
            // The first asks for a clean stop, and the second insists.
            flag::register_conditional_default(signal, stop.clone())?;
            flag::register_usize(signal, caught.clone(), signal as usize)?;
            flag::register(signal, stop.clone())?;
        }
        Ok(Self { settings, watch: Watch::new(stop, output::warning), json, store: OnceCell::new(), signal: caught })
    }

    /// Opened on first use, so that a command which needs none makes none.
    pub fn store(&self) -> Result<&Store> {
        if let Some(store) = self.store.get() {
            return Ok(store);
        }
        let store = Store::open(&self.settings.store)?;
        Ok(self.store.get_or_init(|| store))
    }

    /// Ends this process's leases. Returns where the store lies, and any signal that was caught.
    pub fn close(self) -> (PathBuf, Option<i32>) {
        (self.settings.store, Some(self.signal.load(Relaxed) as i32).filter(|&signal| signal != 0))
    }

    /// Shows a live line for as long as `work` runs.
    pub fn progress<T>(&self, title: impl Into<String>, work: impl FnOnce(&Watch) -> T) -> T {
        progress::during(title.into(), &self.watch.child(), work)
    }

    /// The object that `text` stands for, if it is a store path, a `HASH-NAME` or a result link, and the store has it.
    pub fn stored(&self, text: &str) -> Result<Option<Object>> {
        let Some((short, name)) = store_path(text) else { return Ok(None) };
        let store = self.store()?;
        let Some(hash) = store.find(&short)? else { return Ok(None) };
        Ok(store.object(&hash)?.map(|object| store.labelled(&object, &name, &self.watch)).transpose()?)
    }
}
