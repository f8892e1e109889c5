//! The formats of an export. The comments on the variants are the help text of `--format`.

use std::path::Path;

use clap::ValueEnum;

use crate::archive::Codec;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    /// A plain copy, as one prefix
    Dir,
    /// That prefix as a tar, with zstd
    #[value(name = "tar.zst")]
    TarZst,
    /// With gzip
    #[value(name = "tar.gz")]
    TarGz,
    /// With xz
    #[value(name = "tar.xz")]
    TarXz,
    /// An artifact for TheRock's tools
    Therock,
    /// An OCI image layout, with a layer for each large component
    Oci,
    /// A directory of Slackware packages, one a component
    Txz,
    /// Nix's archive format
    Nar,
    /// A bill of materials, in SPDX 2.3 JSON
    Spdx,
    /// Every pinned download, as a folder that `--mirror` reads
    Sources,
}

impl Format {
    /// Returns the format that the ending of a file's name implies.
    pub fn of(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        let endings = [
            (".tar.zst", Self::TarZst),
            (".tar.gz", Self::TarGz),
            (".tgz", Self::TarGz),
            (".tar.xz", Self::TarXz),
            (".nar", Self::Nar),
            (".spdx.json", Self::Spdx),
        ];
        endings.into_iter().find(|(ending, _)| name.ends_with(ending)).map(|(_, format)| format)
    }

    pub fn form(self) -> Form {
        match self {
            Self::Dir | Self::Oci | Self::Txz | Self::Sources => Form::Directory,
            Self::TarZst | Self::TarGz | Self::TarXz | Self::Therock | Self::Nar => Form::Binary,
            Self::Spdx => Form::Text,
        }
    }

    pub fn codec(self) -> Option<Codec> {
        match self {
            Self::TarZst => Some(Codec::Zstd),
            Self::TarGz => Some(Codec::Gzip),
            Self::TarXz => Some(Codec::Xz),
            _ => None,
        }
    }

    pub fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
    }
}

/// A form says what kind of file a format makes.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Directory,
    Binary,
    Text,
}
