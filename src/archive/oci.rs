//! Writing an OCI image layout: a directory of blobs named by their SHA-256, and an index that leads to the manifest.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::pack::{self, Measured};
use super::{Codec, Component, compress::compressed};
use crate::tree::{Change, Dir, EPOCH, Node, Source, TreePath, diff};

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

/// Components that are smaller than this share one layer.
const LARGE: u64 = 1 << 20;
/// Docker allows 127 layers, and an image that is built on this one needs some of them.
const MAX_LAYERS: usize = 64;

pub struct Image<'a> {
    pub title: &'a str,
    pub prefix: &'a TreePath,
    pub base: Option<Component>,
    /// Each component comes after those that it needs.
    pub components: Vec<Component>,
}

impl Image<'_> {
    /// Returns each layer's name and tree, the lowest first.
    fn layers(&self) -> io::Result<Vec<(String, Dir)>> {
        let size = |component: &Component| Node::from(component.tree.clone()).totals().bytes;
        let mut sizes: Vec<_> = self.components.iter().map(size).collect();
        sizes.sort_unstable_by(|a, b| b.cmp(a));
        let least = sizes.get(MAX_LAYERS - 2).map_or(LARGE, |first_left_out| LARGE.max(first_left_out + 1));
        let (large, small): (Vec<_>, Vec<_>) = self.components.iter().partition(|component| size(component) >= least);

        let mut layers = Vec::from_iter(self.base.iter().map(|base| (base.name.clone(), base.tree.clone())));
        let base = self.base.as_ref().map(|base| base.tree.clone()).unwrap_or_default();
        for group in large.chunks(1).chain([&small[..]]).filter(|group| !group.is_empty()) {
            // A layer's `bin/` would replace the base's link `bin -> usr/bin`, so its files go where that leads.
            let mut root = base.clone();
            group.iter().try_for_each(|component| root.install(&component.tree))?;
            let before = Node::from(base.clone());
            let after = Node::from(root);
            let mut layer = Dir::default();
            for Change { path, new, .. } in diff(&before, &after).into_iter().filter(|change| !change.path.is_root()) {
                if let Some(node) = new {
                    layer.insert(&path, node.clone())?;
                }
            }
            layers.push((group.iter().map(|component| &component.name[..]).collect::<Vec<_>>().join(" "), layer));
        }
        // A manifest must list at least one layer.
        if layers.is_empty() {
            layers.push((self.title.into(), Dir::default()));
        }
        Ok(layers)
    }

    fn environment(&self) -> Vec<String> {
        const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
        match self.prefix {
            prefix if prefix.is_root() => vec![format!("PATH={PATH}")],
            prefix => vec![
                format!("PATH=/{prefix}/bin:{PATH}"),
                format!("ROCM_PATH=/{prefix}"),
                format!("CMAKE_PREFIX_PATH=/{prefix}"),
                format!("PKG_CONFIG_PATH=/{prefix}/lib/pkgconfig:/{prefix}/share/pkgconfig"),
            ],
        }
    }
}

/// Fills the empty directory `dir`. The image is tagged `latest`.
pub fn write(image: &Image, source: &dyn Source, dir: &Path) -> io::Result<()> {
    let blobs = Blobs(dir.join("blobs/sha256"));
    fs_err::create_dir_all(&blobs.0)?;
    let created = jiff::Timestamp::constant(EPOCH as i64, 0).to_string();
    let mut layers = Vec::new();
    let mut diff_ids = Vec::new();
    let mut history = Vec::new();
    for (name, tree) in image.layers()? {
        refuse_whiteouts(&tree)?;
        history.push(json!({ "created": created, "created_by": name }));
        layers.push(blobs.add("application/vnd.oci.image.layer.v1.tar+gzip", |out| {
            compressed(Codec::Gzip, out, |out| {
                let mut plain = Measured::new(out);
                pack::write(&mut plain, |tar| tar.root(&tree, source))?;
                diff_ids.push(format!("sha256:{}", plain.sha256()));
                Ok(())
            })
        })?);
    }

    let config = json!({
        "architecture": "amd64",
        "os": "linux",
        "created": created,
        "config": { "Env": image.environment(), "Labels": { "org.opencontainers.image.title": image.title } },
        "rootfs": { "type": "layers", "diff_ids": diff_ids },
        "history": history,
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

/// Refuses names that start with `.wh.`, because the format cannot mark one as a plain file.
fn refuse_whiteouts(tree: &Dir) -> io::Result<()> {
    Node::from(tree.clone()).try_walk(|path, _| match path.parts().next_back() {
        Some(name) if name.starts_with(b".wh.") => Err(io::Error::other(format!(
            "an image cannot hold `{path}`: a name that starts with `.wh.` means a removal"
        ))),
        _ => Ok(()),
    })
}

struct Blobs(PathBuf);

impl Blobs {
    /// Stores what `produce` writes, and returns its descriptor.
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
