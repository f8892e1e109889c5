//! SHA-2 pins on upstream files.

use std::{fmt, io};

use data_encoding::{BASE64, HEXLOWER, HEXLOWER_PERMISSIVE};
use sha2::{Digest, Sha256, Sha512};

/// A SHA-256, a SHA-512, or both. A file must match every digest that is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pin {
    sha256: Option<[u8; 32]>,
    sha512: Option<[u8; 64]>,
}

#[derive(Debug, thiserror::Error)]
pub enum PinError {
    #[error("no hash is given")]
    Missing,
    #[error("`{text}` is not a {algorithm} hash: expected {digits} hex digits, or `{algorithm}-` and base 64")]
    Malformed { algorithm: &'static str, digits: usize, text: String },
}

fn parse_digest<const N: usize>(algorithm: &'static str, text: &str) -> Result<[u8; N], PinError> {
    let bytes = match text.trim().strip_prefix(algorithm).and_then(|rest| rest.strip_prefix('-')) {
        Some(sri) => BASE64.decode(sri.as_bytes()),
        None => HEXLOWER_PERMISSIVE.decode(text.trim().as_bytes()),
    };
    let digest = bytes.ok().and_then(|bytes| bytes.try_into().ok());
    digest.ok_or_else(|| PinError::Malformed { algorithm, digits: 2 * N, text: text.into() })
}

impl Pin {
    /// Parses digests that are written in hex, in either case, or in the SRI form.
    pub fn parse(sha256: Option<&str>, sha512: Option<&str>) -> Result<Self, PinError> {
        if sha256.is_none() && sha512.is_none() {
            return Err(PinError::Missing);
        }
        Ok(Self {
            sha256: sha256.map(|text| parse_digest("sha256", text)).transpose()?,
            sha512: sha512.map(|text| parse_digest("sha512", text)).transpose()?,
        })
    }

    pub fn sha256(&self) -> Option<String> {
        self.sha256.map(|digest| HEXLOWER.encode(&digest))
    }

    pub fn sha512(&self) -> Option<String> {
        self.sha512.map(|digest| HEXLOWER.encode(&digest))
    }

    /// Returns each algorithm's name and hex digest.
    pub fn digests(&self) -> impl Iterator<Item = (&'static str, String)> {
        [("sha256", self.sha256()), ("sha512", self.sha512())].into_iter().filter_map(|(name, hex)| Some((name, hex?)))
    }

    /// Returns the SHA-256 if there is one, and otherwise the SHA-512.
    pub fn hex(&self) -> String {
        self.sha256().or_else(|| self.sha512()).unwrap_or_default()
    }

    /// Returns a hasher with the same algorithms. Its result equals this pin exactly when the bytes match the pin.
    pub fn hasher(&self) -> PinHasher {
        PinHasher { sha256: self.sha256.map(|_| Sha256::new()), sha512: self.sha512.map(|_| Sha512::new()) }
    }
}

impl fmt::Display for Pin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let digests: Vec<_> = self.digests().map(|(algorithm, hex)| format!("{algorithm} {hex}")).collect();
        f.write_str(&digests.join(", "))
    }
}

#[derive(Clone)]
pub struct PinHasher {
    sha256: Option<Sha256>,
    sha512: Option<Sha512>,
}

impl PinHasher {
    pub fn sha256() -> Self {
        Self { sha256: Some(Sha256::new()), sha512: None }
    }

    pub fn update(&mut self, bytes: &[u8]) {
        if let Some(hasher) = &mut self.sha256 {
            hasher.update(bytes);
        }
        if let Some(hasher) = &mut self.sha512 {
            hasher.update(bytes);
        }
    }

    pub fn finish(self) -> Pin {
        Pin {
            sha256: self.sha256.map(|hasher| hasher.finalize().into()),
            sha512: self.sha512.map(|hasher| hasher.finalize().into()),
        }
    }
}

impl io::Write for PinHasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
