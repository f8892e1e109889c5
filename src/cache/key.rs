//! Ed25519 keys, as one line of text each.

use std::fmt;
use std::io::{self, ErrorKind, Read, Write};
use std::path::Path;
use std::str::FromStr;

use data_encoding::{BASE64, HEXLOWER};
use fs_err as fs;
use fs_err::os::unix::fs::OpenOptionsExt;
use ring::rand::{SecureRandom, SystemRandom};
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};

use super::{Error, Result};
use crate::store::{Record, Signature};
use crate::text::without_bom;

/// This prefix marks a secret key, so that it is never taken for a public one and scanners can find a leaked one.
const SECRET: &str = "drv-secret-key:";

/// A public key, written `NAME:BASE64`. The name is only a label: two keys with the same bytes are equal.
#[derive(Clone, Debug)]
pub struct PublicKey {
    name: String,
    bytes: [u8; 32],
}

pub struct SecretKey {
    pair: Ed25519KeyPair,
    public: PublicKey,
}

fn is_name(name: &str) -> bool {
    (1..=64).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-@".contains(c))
}

pub(super) fn trim_saved_text(text: &str) -> &str {
    without_bom(text).trim()
}

/// Reads a small text file, in UTF-8 or in the UTF-16 that Windows PowerShell's `>` writes.
pub(super) fn read_secret(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    fs::File::open(path)?.take(4096).read_to_end(&mut bytes)?;
    Ok(match bytes.strip_prefix(b"\xff\xfe") {
        Some(wide) => {
            String::from_utf16_lossy(&Vec::from_iter(wide.as_chunks().0.iter().copied().map(u16::from_le_bytes)))
        }
        None => String::from_utf8_lossy(&bytes).into(),
    })
}

pub(super) fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).map_err(|_| io::Error::other("the system gave no random bytes"))?;
    Ok(bytes)
}

fn parse(text: &str) -> Option<(&str, [u8; 32])> {
    let (name, base64) = text.split_once(':').filter(|(name, _)| is_name(name))?;
    Some((name, BASE64.decode(base64.trim().as_bytes()).ok()?.try_into().ok()?))
}

impl PublicKey {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns the name of this key in a cache's paths.
    pub(super) fn id(&self) -> String {
        HEXLOWER.encode(&self.bytes)
    }

    pub fn is_signer_of(&self, signature: &Signature) -> bool {
        signature.signer.parse().is_ok_and(|signer: Self| signer == *self)
    }

    pub(super) fn has_signed(&self, record: &Record, signature: &[u8]) -> bool {
        UnparsedPublicKey::new(&ED25519, self.bytes).verify(&record.signed_bytes(), signature).is_ok()
    }
}

impl PartialEq for PublicKey {
    fn eq(&self, other: &Self) -> bool {
        self.bytes == other.bytes
    }
}

impl FromStr for PublicKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let shown = if text.contains(SECRET) { format!("{SECRET}…") } else { trim_saved_text(text).into() };
        let (name, bytes) = parse(trim_saved_text(text)).ok_or(Error::PublicKey(shown))?;
        Ok(Self { name: name.into(), bytes })
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.name, BASE64.encode(&self.bytes))
    }
}

impl SecretKey {
    /// Writes a new key to a new file that only its owner can read.
    pub fn generate(name: &str, path: &Path) -> Result<Self> {
        if !is_name(name) {
            return Err(Error::KeyName(name.into()));
        }
        let text = format!("{SECRET}{name}:{}\n", BASE64.encode(&random::<32>()?));
        let mut file = match fs::OpenOptions::new().write(true).create_new(true).mode(0o600).open(path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => return Err(Error::KeyExists(path.into())),
            file => file?,
        };
        file.write_all(text.as_bytes()).and_then(|()| file.sync_all()).inspect_err(|_| _ = fs::remove_file(path))?;
        text.parse()
    }

    pub fn read(path: &Path) -> Result<Self> {
        if path.to_string_lossy().contains(SECRET) {
            return Err(io::Error::other("a secret key was given in place of the name of its file").into());
        }
        Self::parse(&read_secret(path)?, &format!("`{}`", path.display()))
    }

    /// Parses a secret key. An error names `origin` and never quotes the text.
    fn parse(text: &str, origin: &str) -> Result<Self> {
        let key = trim_saved_text(text).strip_prefix(SECRET).and_then(parse).and_then(|(name, seed)| {
            let pair = Ed25519KeyPair::from_seed_unchecked(&seed).ok()?;
            let public = PublicKey { name: name.into(), bytes: pair.public_key().as_ref().try_into().ok()? };
            Some(Self { pair, public })
        });
        key.ok_or_else(|| Error::SecretKey { origin: origin.into(), is_public: parse(trim_saved_text(text)).is_some() })
    }

    pub fn public(&self) -> &PublicKey {
        &self.public
    }

    pub(super) fn sign(&self, record: &Record) -> Signature {
        Signature { signer: self.public.to_string(), bytes: self.pair.sign(&record.signed_bytes()).as_ref().into() }
    }
}

impl FromStr for SecretKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text, "`DRV_SECRET_KEY`")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first test vector of RFC 8032.
    const KEY: &str = "drv-secret-key:rfc:nWGxne/9WmC6hEr0kuwsxERJxWl7MmkZcDusAxyuf2A=";
    const PUBLIC: &str = "rfc:11qYAYKxCrfVS/7TyWQHOg7hcvPapiMlrwIaaPcHURo=";

    #[test]
    fn a_key_is_read_as_people_save_it() {
        for text in [KEY.into(), format!("\u{feff} {KEY} \r\n")] {
            assert_eq!(text.parse::<SecretKey>().unwrap().public().to_string(), PUBLIC);
        }
        assert_eq!(format!(" {PUBLIC}\r\n").parse::<PublicKey>().unwrap().to_string(), PUBLIC);
    }

    #[test]
    fn a_key_file_may_be_in_utf16() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, Vec::from_iter(format!("\u{feff}{KEY}\r\n").encode_utf16().flat_map(u16::to_le_bytes)))
            .unwrap();
        assert_eq!(SecretKey::read(file.path()).unwrap().public().to_string(), PUBLIC);
    }

    #[test]
    fn fuzz_a_mutated_key_is_refused_without_being_quoted_or_reads_back_as_itself() {
        crate::fuzz::rounds(500, |rng| {
            let original = rng.pick(&[KEY, PUBLIC]);
            let text = String::from_utf8_lossy(&rng.mutate(original.as_bytes())).into_owned();
            match text.parse::<SecretKey>() {
                Ok(key) => assert_eq!(key.public().to_string().parse::<PublicKey>().unwrap(), *key.public()),
                Err(error) => assert!(!error.to_string().contains("nWGx")),
            }
            if let Ok(key) = text.parse::<PublicKey>() {
                assert_eq!(key.to_string().parse::<PublicKey>().unwrap(), key);
            }
        });
    }

    #[test]
    fn one_kind_of_key_is_not_taken_for_the_other_and_no_secret_is_quoted() {
        assert_eq!(KEY.parse::<PublicKey>().unwrap_err().to_string(), "`drv-secret-key:…` is not a public key");
        assert!(PUBLIC.parse::<SecretKey>().err().unwrap().to_string().ends_with("but a public one"));
        assert!(!SecretKey::read(Path::new(KEY)).err().unwrap().to_string().contains("nWGx"));
    }
}
