//! The files of a locked source package, told apart by the naming rules of dpkg-source(1).

use super::lock::{LockEntry, Locked};

/// Where a source package keeps Debian's own work.
pub enum Packaging<'a> {
    /// The format 3.0 (quilt) has a tarball of the `debian` directory, with a series of patches in it.
    Tarball(&'a Locked),
    /// The format 1.0 has one diff.
    Diff(&'a Locked),
    /// A native package has it in its only tarball.
    Native,
}

impl LockEntry {
    /// Returns each tarball with the last part of its name before `.tar`, such as `orig` or `debian`.
    fn tarballs(&self) -> impl Iterator<Item = (&str, &Locked)> {
        let unsigned = self.files.iter().filter(|file| !file.path.ends_with(".asc"));
        unsigned.filter_map(|file| Some((file.file_name().rsplit_once(".tar.")?.0.rsplit('.').next()?, file)))
    }

    fn tarball(&self, wanted: &str) -> Option<&Locked> {
        self.tarballs().find(|(kind, _)| *kind == wanted).map(|(_, file)| file)
    }

    /// Returns the main upstream tarball, or a native package's only one.
    pub fn main_tarball(&self) -> Option<&Locked> {
        let native = || self.tarballs().find(|(kind, _)| *kind != "debian" && !kind.starts_with("orig-"));
        self.tarball("orig").or_else(|| Some(native()?.1))
    }

    /// Returns the further upstream tarballs, each with the name of the directory that it becomes.
    pub fn components(&self) -> impl Iterator<Item = (&str, &Locked)> {
        self.tarballs().filter_map(|(kind, file)| Some((kind.strip_prefix("orig-")?, file)))
    }

    pub fn packaging(&self) -> Packaging<'_> {
        let diff = || self.files.iter().find(|file| file.path.ends_with(".diff.gz")).map(Packaging::Diff);
        self.tarball("debian").map(Packaging::Tarball).or_else(diff).unwrap_or(Packaging::Native)
    }
}
