//! The server's access control: tokens to read and to write.

use std::path::Path;

use bstr::ByteSlice;
use data_encoding::BASE64;
use hyper::StatusCode;

use crate::cache::key::{read_secret, trim_saved_text};
use crate::cache::{Error, Result};

/// A token, kept only as its hash, which compares in constant time.
#[derive(PartialEq)]
pub struct Token(blake3::Hash);

impl Token {
    pub fn read(path: &Path) -> Result<Self> {
        match trim_saved_text(&read_secret(path)?) {
            text if !text.is_empty() && text.bytes().all(|c| c.is_ascii_graphic()) => Ok(Self::of(text.as_bytes())),
            _ => Err(Error::Token(path.into())),
        }
    }

    fn of(bytes: &[u8]) -> Self {
        Self(blake3::hash(bytes))
    }

    /// Reads a bearer token, or the password of any user, since a password is what `.netrc` and a URL can carry.
    fn offered(authorization: &[u8]) -> Option<Self> {
        let (scheme, value) = authorization.split_once_str(" ")?;
        match scheme.to_ascii_lowercase().as_slice() {
            b"bearer" => Some(Self::of(value.trim())),
            b"basic" => Some(Self::of(BASE64.decode(value.trim()).ok()?.split_once_str(":")?.1)),
            _ => None,
        }
    }
}

pub struct Access {
    pub read: Option<Token>,
    pub write: Option<Token>,
}

impl Access {
    /// Checks a request's credentials. The token to write also allows reading.
    pub fn check(&self, writes: bool, authorization: Option<&[u8]>) -> std::result::Result<(), StatusCode> {
        let offered = authorization.and_then(Token::offered);
        let holds = |token: &Option<Token>| token.is_some() && *token == offered;
        match writes {
            _ if holds(&self.write) => Ok(()),
            false if self.read.is_none() || holds(&self.read) => Ok(()),
            true if self.write.is_none() => Err(StatusCode::METHOD_NOT_ALLOWED),
            true if holds(&self.read) => Err(StatusCode::FORBIDDEN),
            _ => Err(StatusCode::UNAUTHORIZED),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz;

    #[test]
    fn fuzz_no_mutation_of_a_header_but_a_respelling_is_let_in() {
        fuzz::rounds(2000, |rng| {
            let access = Access { read: None, write: Some(Token::of(b"sesame")) };
            let original = rng.pick(&["Bearer sesame", "basic OnNlc2FtZQ=="]);
            assert_eq!(access.check(true, Some(original.as_bytes())), Ok(()));
            let header = rng.mutate(original.as_bytes());
            let has_token = |bytes: &[u8]| bytes.trim().ends_with(b"sesame");
            let decoded = header.get(6..).and_then(|value| BASE64.decode(value.trim()).ok()).unwrap_or_default();
            assert!(access.check(true, Some(&header)).is_err() || has_token(&header) || has_token(&decoded));
        });
    }
}
