//! Binary caches: static files through which stores share objects and signed records. See `docs/cache-format.md`.

mod audit;
mod backend;
mod cut;
mod error;
mod format;
#[cfg(test)]
mod fuzz;
mod gc_lock;
mod key;
mod listing;
mod local_chunks;
mod lookup;
mod outage;
mod pack;
mod parallel;
mod pull;
mod push;
pub mod serve;
mod trust;
pub mod upkeep;
mod withdraw;

pub use backend::full_url;
pub use error::{Error, Result};
pub use key::{PublicKey, SecretKey};
pub use lookup::Caches;
pub use push::{Pushed, Pusher};
pub use trust::Trust;
pub use withdraw::Withdrawal;
