//! An image's index and manifest, in OCI's format or in Docker's schema 2, which has the same fields.

use serde::Deserialize;
use serde_json::Value;

use crate::derivation::Pin;
use crate::fetch::{Error, Result};
use crate::limit::{self, Limit};

pub const MEDIA_TYPES: [&str; 4] = [
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
];

/// Docker itself stops at about 128.
const MAX_LAYERS: usize = 1000;

#[derive(Clone, Debug)]
pub struct Blob {
    pub pin: Pin,
    pub size: Option<u64>,
    /// The registry's endpoint for this blob, which is `manifests` or `blobs`.
    pub section: &'static str,
    pub limit: &'static Limit,
}

#[derive(Debug)]
pub struct Manifest {
    pub config: Blob,
    /// The layers are in the order in which they are applied.
    pub layers: Vec<Blob>,
}

#[derive(Debug)]
pub enum Document {
    /// An index, of which only the entry for this platform is kept.
    Index(Blob),
    Manifest(Manifest),
}

#[derive(Deserialize)]
struct Fields {
    manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Descriptor {
    #[serde(default)]
    media_type: String,
    digest: String,
    size: u64,
    platform: Option<Platform>,
}

#[derive(Deserialize)]
struct Platform {
    os: String,
    architecture: String,
    variant: Option<String>,
}

impl Platform {
    /// Only baseline amd64 is accepted. A later variant would not run on every machine that shares a cache.
    fn is_supported(&self) -> bool {
        matches!(self.name().as_str(), "linux/amd64" | "linux/amd64/v1")
    }

    fn name(&self) -> String {
        let parts = [&self.os, &self.architecture].into_iter().chain(self.variant.iter().filter(|it| !it.is_empty()));
        parts.map(|part| part.escape_debug().to_string()).collect::<Vec<_>>().join("/")
    }
}

/// Refuses a configuration whose file system is not made of layers. Returns its platform, if that is unsupported.
pub fn check_config(config: &[u8]) -> Result<Option<String>> {
    let config: Value = serde_json::from_slice(config).unwrap_or_default();
    if let Some(kind) = config["rootfs"]["type"].as_str().filter(|kind| *kind != "layers") {
        return Err(unusable(format!("its file system is of the type {kind:?}")));
    }
    Ok(Platform::deserialize(config).ok().filter(|platform| !platform.is_supported()).map(|platform| platform.name()))
}

pub fn unusable(why: impl std::fmt::Display) -> Error {
    Error::refused(
        format!("the image cannot be used: {why}"),
        "pin the digest of an OCI or Docker image for linux/amd64",
    )
}

impl Blob {
    pub fn manifest(pin: Pin) -> Self {
        Self { pin, size: None, section: "manifests", limit: &limit::REPLY_SIZE }
    }
}

impl Descriptor {
    fn blob(&self, section: &'static str, limit: &'static Limit) -> Result<Blob> {
        let pin = match self.digest.split_once(':') {
            Some(("sha256", hex)) => Pin::parse(Some(hex), None).ok(),
            Some(("sha512", hex)) => Pin::parse(None, Some(hex)).ok(),
            _ => None,
        };
        let pin = pin.ok_or_else(|| unusable(format!("{:?} is no SHA-256 or SHA-512 digest", self.digest)))?;
        Ok(Blob { pin, size: Some(self.size), section, limit })
    }

    fn layer(&self) -> Result<Blob> {
        let kind = self.media_type.as_str();
        if !["tar", "gzip", "zstd"].iter().any(|end| kind.contains(".image.") && kind.ends_with(end)) {
            return Err(unusable(format!("it has a layer of the type {kind:?}")));
        }
        self.blob("blobs", &limit::DOWNLOAD_SIZE)
    }
}

impl Document {
    /// `mediaType` is optional, so the fields that are present tell an index from a manifest.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        match serde_json::from_slice(bytes).map_err(|error| unusable(format!("its manifest is malformed: {error}")))? {
            Fields { manifests: Some(entries), config: None, layers: None } => {
                let mut known = entries.iter().filter(|entry| MEDIA_TYPES.contains(&entry.media_type.as_str()));
                let supported = known.clone().find(|entry| entry.platform.as_ref().is_some_and(Platform::is_supported));
                let chosen = supported.or_else(|| known.find(|entry| entry.platform.is_none())).ok_or_else(|| {
                    let names: Vec<_> =
                        entries.iter().flat_map(|it| &it.platform).take(20).map(Platform::name).collect();
                    unusable(format!("it is for [{}], and not for linux/amd64", names.join(", ")))
                })?;
                chosen.blob("manifests", &limit::REPLY_SIZE).map(Self::Index)
            }
            Fields { manifests: None, config: Some(config), layers } => {
                let layers = layers.unwrap_or_default();
                if layers.len() > MAX_LAYERS {
                    return Err(unusable(format!("it has more than {MAX_LAYERS} layers")));
                }
                limit::DOWNLOAD_SIZE.check(layers.iter().fold(0, |sum, layer| layer.size.saturating_add(sum)))?;
                let layers = layers.iter().map(Descriptor::layer).collect::<Result<_>>()?;
                Ok(Self::Manifest(Manifest { config: config.blob("blobs", &limit::REPLY_SIZE)?, layers }))
            }
            _ => Err(unusable("its manifest is neither an index nor a list of layers; Docker's schema 1 is not read")),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn entry(digit: char, media_type: &str, platform: &str) -> Value {
        let parts: Vec<_> = platform.split('/').collect();
        let platform = parts.get(1).map(|cpu| json!({ "os": parts[0], "architecture": cpu, "variant": parts.get(2) }));
        let digest = format!("sha256:{}", digit.to_string().repeat(64));
        json!({ "mediaType": media_type, "digest": digest, "size": 7, "platform": platform })
    }

    fn index() -> Value {
        let image = MEDIA_TYPES[0];
        json!({ "manifests": [
            entry('1', image, "linux/arm64"), entry('2', "text/plain", "linux/amd64"), entry('3', image, ""),
            entry('4', image, "linux/amd64/v3"), entry('5', image, "linux/amd64"), entry('6', image, "linux/amd64"),
        ] })
    }

    fn manifest(layer_type: &str) -> Value {
        json!({ "config": entry('1', "", ""), "layers": [entry('2', layer_type, "")] })
    }

    fn parse(value: &Value) -> Result<Document> {
        Document::parse(value.to_string().as_bytes())
    }

    #[test]
    fn an_index_gives_its_first_known_entry_for_the_baseline() {
        assert!(matches!(parse(&index()), Ok(Document::Index(blob)) if blob.pin.hex() == "5".repeat(64)));
        let foreign = json!({ "manifests": [entry('1', MEDIA_TYPES[2], "linux/arm64/v8")] });
        assert!(parse(&foreign).unwrap_err().to_string().contains("[linux/arm64/v8]"));
    }

    #[test]
    fn what_is_no_plain_image_is_refused() {
        assert!(parse(&manifest("application/vnd.docker.image.rootfs.diff.tar.gzip")).is_ok());
        let mut both = manifest("application/vnd.oci.image.layer.v1.tar");
        both["manifests"] = json!([]);
        let encrypted = manifest("application/vnd.oci.image.layer.v1.tar+gzip+encrypted");
        let chart = manifest("application/vnd.cncf.helm.chart.content.v1.tar+gzip");
        for document in [both, encrypted, chart, json!({ "fsLayers": [] }), json!({ "manifests": [] })] {
            assert!(parse(&document).is_err(), "{document}");
        }
    }

    #[test]
    fn a_configuration_must_be_of_layers_and_tells_another_platform() {
        let check = |os, kind| {
            check_config(
                json!({ "os": os, "architecture": "amd64", "rootfs": { "type": kind } }).to_string().as_bytes(),
            )
        };
        assert_eq!(check("linux", "layers").unwrap(), None);
        assert_eq!(check("windows", "layers").unwrap().unwrap(), "windows/amd64");
        assert!(check("linux", "layers+base").unwrap_err().to_string().contains("layers+base"));
    }

    #[test]
    fn a_mutated_document_is_refused_or_names_whole_digests() {
        crate::fuzz::rounds(1000, |rng| {
            let original = rng.pick(&[index(), manifest("application/vnd.oci.image.layer.v1.tar+zstd")]);
            let blobs = match Document::parse(&rng.mutate(original.to_string().as_bytes())) {
                Ok(Document::Index(blob)) => vec![blob],
                Ok(Document::Manifest(manifest)) => manifest.layers,
                Err(_) => Vec::new(),
            };
            assert!(blobs.iter().all(|blob| blob.pin.hex().len() == 64));
        });
    }
}
