//! New values that keep the form of the old ones.

use data_encoding::{BASE64, HEXLOWER};

use crate::recipe::manifest::stale::commit_in;

/// Returns whether two values mean the same. Hashes are compared in either case.
pub fn is_same(old: &str, new: &str) -> bool {
    let old = old.trim();
    old == new || (new.bytes().all(|byte| byte.is_ascii_hexdigit()) && old.eq_ignore_ascii_case(new))
}

/// Writes a digest in the SRI form if the old one has that form.
pub fn digest_like(old: &str, algorithm: &str, hex: &str) -> String {
    match HEXLOWER.decode(hex.as_bytes()) {
        Ok(bytes) if old.starts_with(algorithm) => format!("{algorithm}-{}", BASE64.encode(&bytes)),
        _ => hex.into(),
    }
}

/// Changes a mirror's URL or a file's name in the way that a URL changed from `old` to `new`.
pub fn follow(other: &str, old: &str, new: &str) -> String {
    if let Some((old, new)) = commit_in(old).zip(commit_in(new))
        && other.contains(old)
    {
        return other.replace(old, new);
    }
    // The parts are paired from the end, since the file's name comes last. A server's name is no part of a version.
    let pairs: Vec<_> = path_parts(old).into_iter().rev().zip(path_parts(new).into_iter().rev()).collect();
    let parts = other.split('/').map(|part| pairs.iter().find(|(old, _)| *old == part).map_or(part, |(_, new)| new));
    parts.collect::<Vec<_>>().join("/")
}

fn path_parts(url: &str) -> Vec<&str> {
    let parts: Vec<_> = url.split('/').skip(3).filter(|part| !part.is_empty()).collect();
    let has_digit = |part: &str| part.contains(|c: char| c.is_ascii_digit());
    let last = parts.len().saturating_sub(1);
    parts
        .into_iter()
        .enumerate()
        .filter(|(position, part)| *position == last || has_digit(part))
        .map(|(_, part)| part)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mirror_follows_the_first_url() {
        let moved = |other| follow(other, "https://a.invalid/pub/1.3/z-1.3.tgz", "https://b.invalid/new/1.4/z-1.4.tgz");
        assert_eq!(moved("https://c.invalid/pub/1.3/z-1.3.tgz"), "https://c.invalid/pub/1.4/z-1.4.tgz");
        assert_eq!(moved("z-1.3.tgz"), "z-1.4.tgz");
        assert_eq!(moved("https://c.invalid/latest.tgz"), "https://c.invalid/latest.tgz");
    }
}
