//! The order in which a manifest lists its `native_patches`. They apply in that order, but parsing sorts all keys.

use std::collections::HashMap;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};

#[derive(Default, Deserialize)]
struct Manifest {
    #[serde(deserialize_with = "positions")]
    native_patches: HashMap<String, usize>,
}

/// Returns the position of each key of `native_patches`. The map is empty if the manifest has no such table.
pub fn native_patches(manifest: &str) -> HashMap<String, usize> {
    serde_json::from_str::<Manifest>(manifest).unwrap_or_default().native_patches
}

fn positions<'de, D: Deserializer<'de>>(deserializer: D) -> Result<HashMap<String, usize>, D::Error> {
    deserializer.deserialize_map(Positions)
}

struct Positions;

impl<'de> Visitor<'de> for Positions {
    type Value = HashMap<String, usize>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
        let mut positions = HashMap::new();
        while let Some((key, IgnoredAny)) = entries.next_entry::<String, _>()? {
            positions.insert(key.trim().into(), positions.len());
        }
        Ok(positions)
    }
}
