//! Writing an OCI image layout: a directory of blobs named by their SHA-256, and an index that leads to the manifest.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::pack::{self, Measured};
use super::{Codec, compress::compressed};
use crate::tree::{Dir, EPOCH, Source};

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

pub struct Image {
    pub title: String,
    /// `NAME=VALUE` each.
    pub env: Vec<String>,
    /// The lowest first.
    pub layers: Vec<Layer>,
}

pub struct Layer {
    pub name: String,
    /// From `/`.
    pub tree: Dir,
}

/// Fills the empty directory `dir`. The image is tagged `latest`.
pub fn write(image: &Image, source: &dyn Source, dir: &Path) -> io::Result<()> {
    let blobs = Blobs(dir.join("blobs/sha256"));
    fs_err::create_dir_all(&blobs.0)?;
    let (mut layers, mut diff_ids) = (Vec::new(), Vec::new());
    for layer in &image.layers {
        refuse_whiteouts(&layer.tree)?;
        layers.push(blobs.add("application/vnd.oci.image.layer.v1.tar+gzip", |out| {
            compressed(Codec::Gzip, out, |out| {
                let mut plain = Measured::new(out);
                pack::write(&mut plain, |tar| tar.tree(&layer.tree, source))?;
                diff_ids.push(format!("sha256:{}", plain.sha256()));
                Ok(())
            })
        })?);
    }

    let created = jiff::Timestamp::constant(EPOCH as i64, 0).to_string();
    let history = image.layers.iter().map(|layer| json!({ "created": created, "created_by": layer.name }));
    let config = json!({
        "architecture": "amd64",
        "os": "linux",
        "created": created,
        "config": { "Env": image.env, "Labels": { "org.opencontainers.image.title": image.title } },
        "rootfs": { "type": "layers", "diff_ids": diff_ids },
        "history": history.collect::<Vec<_>>(),
    });
    let config = blobs.add_json("application/vnd.oci.image.config.v1+json", &config)?;
    let manifest = json!({ "schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": layers });
    let mut manifest = blobs.add_json(MANIFEST, &manifest)?;
    manifest["annotations"] = json!({ "org.opencontainers.image.ref.name": "latest" });
    let index =
        json!({ "schemaVersion": 2, "mediaType": "application/vnd.oci.image.index.v1+json", "manifests": [manifest] });
    fs_err::write(dir.join("index.json"), index.to_string())?;
    fs_err::write(dir.join("oci-layout"), json!({ "imageLayoutVersion": "1.0.0" }).to_string())
}

/// The format has no way to say that such a name is a plain file.
fn refuse_whiteouts(tree: &Dir) -> io::Result<()> {
    crate::tree::Node::from(tree.clone()).try_walk(|path, _| match path.parts().next_back() {
        Some(name) if name.starts_with(b".wh.") => Err(io::Error::other(format!(
            "an image cannot hold `{path}`: a name that starts with `.wh.` means a removal"
        ))),
        _ => Ok(()),
    })
}

struct Blobs(PathBuf);

impl Blobs {
    /// Stores what `produce` writes, and gives its descriptor.
    fn add(&self, media_type: &str, produce: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<Value> {
        let unnamed = self.0.join("unnamed");
        let mut blob = Measured::new(fs_err::File::create(&unnamed)?);
        produce(&mut blob)?;
        fs_err::rename(unnamed, self.0.join(blob.sha256()))?;
        Ok(json!({ "mediaType": media_type, "digest": format!("sha256:{}", blob.sha256()), "size": blob.size }))
    }

    fn add_json(&self, media_type: &str, value: &Value) -> io::Result<Value> {
        self.add(media_type, |out| out.write_all(value.to_string().as_bytes()))
    }
}
