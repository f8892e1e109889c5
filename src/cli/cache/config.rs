//! `drv cache add`, `list` and `remove`: edits of `config.toml` that keep its comments and layout.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use fs_err as fs;
use serde_json::json;
use toml_edit::{Array, DocumentMut, Value, value};

use crate::cache::{self, PublicKey};
use crate::cli::{Context, Error, Result, output};
use crate::file;
use crate::http::redact;

const CACHES: &str = "caches";
const TRUST: &str = "trust";

struct Config {
    path: PathBuf,
    document: DocumentMut,
    has_crlf: bool,
}

impl Config {
    fn read(path: &Path) -> Result<Self> {
        // A symlink is followed, so that a link into a dotfiles repository stays a link.
        let path = path.canonicalize().unwrap_or_else(|_| path.into());
        let text = match fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            text => text?,
        };
        let document = text.parse().map_err(|error| Error::new(format!("`{}`: {error}", path.display())))?;
        Ok(Self { path, document, has_crlf: text.contains("\r\n") })
    }

    fn list(&mut self, key: &str) -> Result<&mut Array> {
        let list = self.document.entry(key).or_insert(value(Array::new())).as_array_mut();
        list.ok_or_else(|| Error::new(format!("`{key}` in `{}` is not a list", self.path.display())))
    }

    fn add(&mut self, key: &str, entry: &str, is_same: impl Fn(&str) -> bool) -> Result<()> {
        let list = self.list(key)?;
        if list.iter().filter_map(Value::as_str).any(is_same) {
            note!("`{}` is in `{key}` already", redact(entry));
        } else {
            list.push(entry);
            note!("added `{}` to `{key}` in `{}`", redact(entry), self.path.display());
        }
        Ok(())
    }

    /// Returns whether there was such an entry.
    fn remove(&mut self, key: &str, is_meant: impl Fn(&str) -> bool) -> bool {
        let Some(list) = self.document.get_mut(key).and_then(|item| item.as_array_mut()) else { return false };
        let count = list.len();
        list.retain(|entry| !entry.as_str().is_some_and(&is_meant));
        list.len() < count
    }

    /// A new file is private, since a URL may hold a token.
    fn write(self) -> Result<()> {
        fs::create_dir_all(self.path.parent().unwrap_or(Path::new(".")))?;
        let mut text = self.document.to_string();
        if self.has_crlf {
            text = text.replace("\r\n", "\n").replace('\n', "\r\n");
        }
        Ok(file::replace(&self.path, text.as_bytes(), file::Options::PRIVATE)?)
    }
}

/// Credentials do not count, so that a cache can be named as `list` shows it.
fn is_same_cache(a: &str, b: &str) -> bool {
    let plain = |url: &str| redact(cache::full_url(url).as_deref().unwrap_or(url)).trim_end_matches('/').to_owned();
    plain(a) == plain(b)
}

pub fn add(url: Option<&str>, trust: &[String], cx: &Context) -> Result<()> {
    let url = url.map(cache::full_url).transpose()?;
    let keys = trust.iter().map(|key| key.parse()).collect::<cache::Result<Vec<PublicKey>>>()?;
    let mut config = Config::read(&cx.settings.file)?;
    if let Some(url) = &url {
        config.add(CACHES, url, |entry| is_same_cache(entry, url))?;
    }
    for key in &keys {
        config.add(TRUST, &key.to_string(), |entry| entry.parse().is_ok_and(|entry: PublicKey| entry == *key))?;
    }
    if keys.is_empty() && cx.settings.trust.is_empty() {
        cx.watch.warn("no key is trusted yet, so no record will be used; add one with `drv cache add --trust KEY`");
    }
    config.write()
}

pub fn list(cx: &Context) -> Result<()> {
    let caches: Vec<_> = cx.settings.caches.iter().map(|url| redact(url)).collect();
    if cx.json {
        return output::json(&json!({ CACHES: caches, TRUST: cx.settings.trust }));
    }
    caches.iter().try_for_each(|url| out!("cache  {url}"))?;
    cx.settings.trust.iter().try_for_each(|key| out!("trust  {key}"))
}

pub fn remove(entries: &[String], cx: &Context) -> Result<()> {
    let mut config = Config::read(&cx.settings.file)?;
    for text in entries.iter().map(|text| text.trim()) {
        let key = text.parse::<PublicKey>().ok();
        let is_key = |entry: &str| entry.parse().is_ok_and(|it: PublicKey| it.name() == text || Some(it) == key);
        if !config.remove(CACHES, |entry| is_same_cache(entry, text)) && !config.remove(TRUST, is_key) {
            let error = Error::new(format!("`{}` is not in `{}`", redact(text), config.path.display()));
            return Err(error.hint("`drv cache list` shows the caches and keys; nothing was changed"));
        }
    }
    config.write()
}

/// Takes a key out of the settings file, under whatever names it has there.
pub fn distrust(key: &PublicKey, cx: &Context) -> Result<()> {
    let mut config = Config::read(&cx.settings.file)?;
    if !config.remove(TRUST, |entry| entry.parse().is_ok_and(|entry: PublicKey| entry == *key)) {
        return Ok(());
    }
    note!("removed `{}` from `{TRUST}` in `{}`", key.name(), config.path.display());
    config.write()
}
