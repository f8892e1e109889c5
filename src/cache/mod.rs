//! Binary caches: static files through which stores share objects and signed records. See `docs/cache-format.md`.

mod ahead;
mod audit;
mod backend;
mod cut;
mod error;
mod fence;
mod format;
mod key;
mod listing;
mod lookup;
mod nearby;
mod pack;
mod pull;
mod push;
pub mod serve;
#[cfg(test)]
mod trials;
pub mod upkeep;

pub use backend::full_url;
pub use error::{Error, Result};
pub use key::{PublicKey, SecretKey};
pub use lookup::Caches;
pub use push::{Pushed, Pusher};
