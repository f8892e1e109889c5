//! What every command starts from: the settings, the store, the display, and the handling of signals.

use std::cell::{OnceCell, RefCell};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use super::progress::{Display, Phase};
use super::settings::Settings;
use super::{Result, output};
use crate::realise::{self, Event, Session};
use crate::store::Store;
use crate::watch::Watch;

pub struct Context {
    pub settings: Settings,
    pub watch: Watch,
    pub json: bool,
    store: OnceCell<Store>,
    display: RefCell<Display>,
    signal: Arc<AtomicUsize>,
}

impl Context {
    pub fn new(store: Option<PathBuf>, json: bool) -> Result<Self> {
        let settings = Settings::load(store)?;
        let stop = Arc::<AtomicBool>::default();
        let caught = Arc::<AtomicUsize>::default();
        for signal in [SIGINT, SIGTERM] {
            // The first signal asks for a clean stop, and the second ends the process.
            flag::register_conditional_default(signal, stop.clone())?;
            flag::register_usize(signal, caught.clone(), signal as usize)?;
            flag::register(signal, stop.clone())?;
        }
        let watch = Watch::new(stop, output::warning);
        Ok(Self { settings, watch, json, store: OnceCell::new(), display: RefCell::default(), signal: caught })
    }

    /// The store is opened on first use, so a command that needs none creates none.
    pub fn store(&self) -> Result<&Store> {
        if let Some(store) = self.store.get() {
            return Ok(store);
        }
        let store = Store::open(&self.settings.store)?.watched_by(&self.watch);
        Ok(self.store.get_or_init(|| store))
    }

    /// Returns a session whose events go to the display.
    pub fn session(&self, options: realise::Options) -> Result<Session<'_>> {
        let store = self.store()?;
        let on_event = move |event: Event| self.display.borrow_mut().show(event, store);
        Ok(Session::new(store, options, &self.watch, Box::new(on_event))?)
    }

    /// Ends this process's leases. Returns the store's path, and any signal that was caught.
    pub fn close(self) -> (PathBuf, Option<i32>) {
        (self.settings.store, Some(self.signal.load(Relaxed) as i32).filter(|&signal| signal != 0))
    }

    /// Shows a live line for as long as `work` runs.
    pub fn progress<T>(&self, title: &str, work: impl FnOnce(&Watch) -> T) -> T {
        let watch = self.watch.child();
        let _line = Phase::start(title, &watch);
        work(&watch)
    }
}
