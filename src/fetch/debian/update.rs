//! What `apt-get update` does, for the portable apt: drv downloads the indexes, and gpgv checks their signatures.

use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use data_encoding::BASE64;
use fs_err as fs;

use super::portable::PortableApt;
use super::release::Release;
use crate::derivation::Pin;
use crate::fetch::place::{Place, search};
use crate::fetch::{Error, Fetcher, Result, program};
use crate::limit;
use crate::watch::Watch;

pub const KEY_HINT: &str = "install a current `debian-archive-keyring`, or put the mirror's own key in \
                            `~/.config/drv/keyrings`";

/// One suite of one archive, as a line of `sources.list` names it.
#[derive(Debug)]
pub struct Suite {
    pub archive: &'static str,
    pub url: String,
    pub name: String,
    pub components: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum IndexKind {
    Packages,
    Sources,
}

impl Suite {
    /// The URL that the portable apt is given. It is never contacted, and it fixes the names of apt's list files.
    pub fn placeholder_url(&self) -> String {
        format!("http://{}.invalid", self.archive)
    }

    fn list_name(&self, path: &str) -> String {
        format!("{}.invalid/dists/{}/{path}", self.archive, self.name).replace('/', "_")
    }

    fn place(&self, path: &str) -> Place {
        Place::under(&self.url, &format!("dists/{}/{path}", self.name))
    }
}

pub struct Update<'a> {
    pub fetcher: &'a Fetcher<'a>,
    pub apt: &'a PortableApt,
    /// The directory of trusted keyrings.
    pub keyrings: &'a Path,
    /// apt's `lists` directory.
    pub lists: &'a Path,
    /// Whether the indexes are from a past snapshot, and so may have expired.
    pub dated: bool,
    pub watch: &'a Watch,
}

impl Update<'_> {
    pub fn run(&self, suite: &Suite, kind: IndexKind) -> Result<()> {
        let release = self.release(suite)?;
        // Debian repeats the packages for `all` in the index of each architecture, and says so with this field.
        let has_separate_all = release.field("No-Support-for-Architecture-all").is_none();
        for component in &suite.components {
            if kind == IndexKind::Sources {
                self.index(suite, &release, &format!("{component}/source/Sources"))?;
                continue;
            }
            self.index(suite, &release, &format!("{component}/binary-amd64/Packages"))?;
            let all = format!("{component}/binary-all/Packages");
            if has_separate_all && !variants(&release, &all).is_empty() {
                self.index(suite, &release, &all)?;
            }
        }
        // apt takes the suite's priority from this file.
        Ok(fs::write(self.lists.join(suite.list_name("Release")), release.0)?)
    }

    fn release(&self, suite: &Suite) -> Result<Release> {
        let place = suite.place("InRelease");
        let signed = self.fetcher.get(&place, None, self.watch)?;
        limit::REPLY_SIZE.check(signed.file.size)?;
        let release = Release(self.verify(&signed.path, &place.to_string())?);
        if ![release.field("Suite"), release.field("Codename")].contains(&Some(&suite.name)) {
            return Err(Error::miss(place, format!("it is the index of another suite than `{}`", suite.name)));
        }
        match release.time("Valid-Until") {
            Some(end) if !self.dated && end < jiff::Timestamp::now() => {
                Err(Error::miss(place, format!("it expired at {end}")))
            }
            _ => Ok(release),
        }
    }

    /// Returns the signed text, and nothing that lies outside the signature.
    ///
    /// As for apt, one good signature by a trusted key is enough, and none may be bad. gpgv's exit status does not tell:
    /// an archive signs with several keys, and gpgv fails if it lacks any of them.
    fn verify(&self, signed: &Path, place: &str) -> Result<String> {
        // gpgv reads a keyring's path as a URL if it has a colon, so this one is relative to its working directory.
        fs::write(self.apt.dir.join("keyring.gpg"), join_keyrings(self.keyrings)?)?;
        let scratch = self.fetcher.store.scratch()?;
        let text = scratch.path().join("Release");
        let mut gpgv = self.apt.command("gpgv");
        gpgv.args(["--status-fd", "1", "--weak-digest", "SHA1", "--weak-digest", "RIPEMD160"]);
        gpgv.args(["--homedir", ".", "--keyring", "./keyring.gpg", "--output"]).arg(&text).arg(signed);
        let mut status = String::new();
        let read = |output: &mut _| Ok(Read::read_to_string(output, &mut status)?);
        let complaint = match program::stream(&mut gpgv, place, Duration::MAX, self.watch, read) {
            Ok(_) => String::new(),
            Err(Error::Miss { why, .. }) => format!("\n  {why}"),
            Err(error) => return Err(error),
        };
        let count = |word: &str| status.lines().filter(|line| line.split(' ').nth(1) == Some(word)).count();
        if count("GOODSIG") == 0 || count("BADSIG") + count("ERROR") > 0 || count("PLAINTEXT") > 1 {
            return Err(Error::miss(place, format!("it is not signed by a trusted key{complaint}")).with_hint(KEY_HINT));
        }
        Ok(String::from_utf8_lossy(&fs::read(text)?).into_owned())
    }

    /// Puts an index in apt's lists, uncompressed, unless the one that is there is current.
    fn index(&self, suite: &Suite, release: &Release, path: &str) -> Result<()> {
        let list = self.lists.join(suite.list_name(path));
        let stamp = list.with_added_extension("sha256");
        let variants = variants(release, path);
        let Some(hex) = variants.first().map(|(_, pin)| pin.hex()) else {
            return Err(Error::miss(suite.place("InRelease"), format!("it lists no `{path}`")));
        };
        if fs::read_to_string(&stamp).is_ok_and(|old| old == hex) {
            return Ok(());
        }
        let mut candidates = Vec::new();
        for (extension, pin) in variants {
            // A path by hash stays valid while the mirror is being updated.
            if release.field("Acquire-By-Hash") == Some("yes") {
                let dir = path.rsplit_once('/').map_or("", |(dir, _)| dir);
                candidates.push((suite.place(&format!("{dir}/by-hash/SHA256/{}", pin.hex())), extension, pin));
            }
            candidates.push((suite.place(&format!("{path}{extension}")), extension, pin));
        }
        let (downloaded, extension) = search(candidates, self.watch, |(place, extension, pin)| {
            Ok((self.fetcher.get(&place, Some(&pin), self.watch)?, extension))
        })?;
        let mut file = self.watch.stoppable(fs::File::open(&downloaded.path)?);
        // An empty stamp keeps a list that is half written from being taken for a whole one.
        fs::write(&stamp, "")?;
        let mut out = fs::File::create(list)?;
        match extension {
            ".xz" => io::copy(&mut liblzma::read::XzDecoder::new_multi_decoder(file), &mut out)?,
            ".gz" => io::copy(&mut flate2::read::MultiGzDecoder::new(file), &mut out)?,
            _ => io::copy(&mut file, &mut out)?,
        };
        out.sync_all()?;
        Ok(fs::write(stamp, hex)?)
    }
}

/// Returns the extensions under which an index is listed, with their hashes. The smallest comes first.
fn variants(release: &Release, path: &str) -> Vec<(&'static str, Pin)> {
    let listed = |extension| Some((extension, release.pin(&format!("{path}{extension}"))?));
    [".xz", ".gz", ""].into_iter().filter_map(listed).collect()
}

/// gpgv reads only binary keyrings, which are plain sequences of packets. An `.asc` file holds the same in Base64.
fn join_keyrings(dir: &Path) -> Result<Vec<u8>> {
    let mut keys = Vec::new();
    for entry in fs::read_dir(dir)? {
        let path = entry?.path();
        let bytes = fs::read(&path)?;
        if path.extension().is_some_and(|extension| extension == "gpg") {
            // Every packet starts with its top bit set. apt ignores other files too, such as GnuPG's keyboxes.
            if bytes.first().is_some_and(|first| first & 0x80 != 0) {
                keys.extend(bytes);
            }
            continue;
        }
        for block in String::from_utf8_lossy(&bytes).split("-----BEGIN PGP PUBLIC KEY BLOCK-----").skip(1) {
            let body = block.lines().skip(1).map(str::trim).skip_while(|line| !line.is_empty());
            let base64: String = body.take_while(|line| !line.starts_with(['=', '-'])).collect();
            keys.extend(BASE64.decode(base64.as_bytes()).unwrap_or_default());
        }
    }
    Ok(keys)
}
