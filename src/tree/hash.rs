//! BLAKE3 hashes, which name drv's own trees, objects and derivations.

use std::fmt;
use std::str::FromStr;

use data_encoding::{BASE32_DNSSEC, HEXLOWER, HEXLOWER_PERMISSIVE};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{Error, encoding};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Hash(pub [u8; 32]);

impl Hash {
    /// Hashes a file's contents, as `b3sum` prints it.
    pub fn of(bytes: &[u8]) -> Self {
        blake3::hash(bytes).into()
    }

    /// Hashes a value's encoding. `tag` is BLAKE3's key-derivation context, so no file and no value under another
    /// tag can have the same hash.
    pub fn tagged(tag: &str, value: &impl Serialize) -> Self {
        Self(blake3::derive_key(tag, &encoding::encode(value)))
    }

    pub fn leading(&self) -> Short {
        Short(std::array::from_fn(|at| self.0[at]))
    }

    /// Returns the `HASH` of a store path.
    pub fn short(&self) -> String {
        self.leading().to_string()
    }

    pub fn parse_short(text: &str) -> Option<Short> {
        BASE32_DNSSEC.decode(text.as_bytes()).ok()?.try_into().ok().map(Short)
    }
}

/// A hash's first 160 bits, which is the part that file names contain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Short(pub [u8; 20]);

/// A short hash is written in lower-case base 32, in RFC 4648's "extended hex" alphabet.
impl fmt::Display for Short {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        BASE32_DNSSEC.encode_write(&self.0, f)
    }
}

impl From<blake3::Hash> for Hash {
    fn from(hash: blake3::Hash) -> Self {
        Self(hash.into())
    }
}

impl fmt::Display for Hash {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&HEXLOWER.encode(&self.0))
    }
}

impl fmt::Debug for Hash {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{self:.12}")
    }
}

impl FromStr for Hash {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let bytes = HEXLOWER_PERMISSIVE.decode(text.trim().as_bytes()).ok();
        bytes.and_then(|bytes| bytes.try_into().ok()).map(Self).ok_or_else(|| Error::Hash(text.into()))
    }
}

/// A hash is hex in JSON and TOML, and 32 bare bytes in bincode. The bytes are written as two integers, because serde
/// handles an array one byte at a time.
impl Serialize for Hash {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            return serializer.collect_str(self);
        }
        let halves = self.0.as_chunks().0;
        [halves[0], halves[1]].map(u128::from_le_bytes).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Hash {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
        } else {
            let halves = <[u128; 2]>::deserialize(deserializer)?.map(u128::to_le_bytes);
            Ok(Self(std::array::from_fn(|at| halves.as_flattened()[at])))
        }
    }
}
