//! The one binary encoding: bincode with fixed little-endian integers, so that a value has exactly one form.

use bincode::config;
use serde::{Deserialize, Serialize};

use super::Error;

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    // A typical derivation fits in this capacity.
    let mut bytes = Vec::with_capacity(512);
    bincode::serde::encode_into_std_write(value, &mut bytes, config::legacy()).expect("plain data always encodes");
    bytes
}

/// Decodes a value. Untrusted data must be decoded into `&str` and `&[u8]`, because an owned string is allocated at the
/// length that it claims, up to `MAX_BYTES`.
pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, Error> {
    const MAX_BYTES: usize = 1 << 31;
    match bincode::serde::borrow_decode_from_slice(bytes, config::legacy().with_limit::<MAX_BYTES>()) {
        Ok((value, used)) if used == bytes.len() => Ok(value),
        Ok((_, used)) => Err(Error::Malformed(format!("{} bytes follow its end", bytes.len() - used))),
        Err(error) => Err(Error::Malformed(error.to_string())),
    }
}
