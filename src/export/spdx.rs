//! A bill of materials in SPDX 2.3 JSON: a package for each derivation, and a file for each patch.
//!
//! It is made from the graph, so it is the same whichever steps were built here, substituted or never needed.

use std::collections::{BTreeMap, BTreeSet};

use data_encoding::HEXLOWER;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ring::digest::{self, SHA1_FOR_LEGACY_USE_ONLY, SHA256};
use serde_json::{Value, json};
use spdx::{Expression, LicenseItem, ParseMode};
use url::{Host, Url};

use super::components::version;
use super::{Destination, Result};
use crate::derivation::{Action, Derivation, Graph, Role, Step, Submodules};
use crate::http::redact;
use crate::realise::Session;
use crate::store::{Contents, Object};
use crate::tree::{EPOCH, Hash, Node, Source};

const UNKNOWN: &str = "NOASSERTION";

pub fn export(session: &Session, names: &[String], destination: &mut Destination) -> Result<()> {
    let store = session.store;
    let (graph, targets) = session.locked_graph(names)?;
    let mut steps = graph.reach(&targets, |_| true);
    steps.sort_by_key(|&step| (&graph[step].name, graph.id(step)));
    // Only a realised set shows which patches a `series` stands for.
    let sets = steps.iter().copied().filter(|&step| matches!(graph[step].action, Action::Patches(_)));
    let wanted: Vec<_> = targets.iter().copied().chain(sets).collect();
    let outcome = session.run(&graph, &wanted)?;

    let mut bill = Bill::default();
    for &step in &steps {
        let object = outcome.hash(step).filter(|_| targets.contains(&step));
        bill.add_package(&graph, step, object);
        if let Some(set) = graph[step].input(&Role::Patches) {
            let set = outcome.object(store, set)?;
            bill.add_patches(&id(&graph, step), &set, &store.listing(&set.hash)?)?;
        }
    }
    for &target in &targets {
        bill.relate("SPDXRef-DOCUMENT", "DESCRIBES", &id(&graph, target));
    }
    let names: Vec<_> = targets.iter().map(|&step| &graph[step].name[..]).collect();
    let document = bill.finish(&names.join(", "));
    Ok(destination.write(|out| writeln!(out, "{document:#}"))?)
}

#[derive(Default)]
struct Bill {
    packages: Vec<Value>,
    files: Vec<Value>,
    relationships: BTreeSet<(String, &'static str, String)>,
    /// Each licence that SPDX does not list has a `LicenseRef-` and the recipe's words for it.
    own_licences: BTreeMap<String, String>,
}

impl Bill {
    fn add_package(&mut self, graph: &Graph, step: Step, object: Option<Hash>) {
        let Derivation { name, action, about, inputs, .. } = &graph[step];
        let own_id = id(graph, step);
        let mut package = json!({
            "SPDXID": own_id,
            "name": name,
            "versionInfo": version(graph, step),
            "summary": about.description,
            "comment": about.prebuilt.then_some("prebuilt: repackaged from binaries, and not compiled from source"),
            "homepage": about.homepage.as_deref().and_then(public_url),
            "licenseDeclared": about.license.as_ref().map_or(UNKNOWN.into(), |text| self.licence(text)),
            "licenseConcluded": UNKNOWN,
            "copyrightText": UNKNOWN,
            "filesAnalyzed": false,
            "downloadLocation": download_location(action),
            "sourceInfo": source_info(action),
        });
        let mut references = Vec::new();
        let mut refer = |category: &str, kind: &str, locator: String| {
            references
                .push(json!({ "referenceCategory": category, "referenceType": kind, "referenceLocator": locator }));
        };
        if let Some(id) = graph.id(step) {
            refer("OTHER", "drv-derivation", id.to_string());
        }
        if let Some(hash) = object {
            refer("OTHER", "drv-object", hash.short());
        }
        if let Action::Fetch { pin, .. } | Action::Image(crate::derivation::Image { digest: pin, .. }) = action {
            package["checksums"] = pin.digests().map(|(algorithm, hex)| checksum(algorithm, hex)).collect();
        }
        if let Action::Fetch { download, .. } = action {
            package["packageFileName"] = Some(&download.file_name[..]).filter(|name| !name.is_empty()).into();
            if let Some((pool, version)) = download.pool.as_ref().zip(about.version.as_ref()) {
                let file = pool.path.rsplit('/').next().unwrap_or_default();
                let vendor = pool.archive.split('-').next().unwrap_or_default();
                let deb = file.strip_suffix(".deb").and_then(|stem| stem.rsplit('_').next());
                let debian_name = file.split('_').next().unwrap_or_default();
                let arch = deb.unwrap_or("source");
                let purl = format!("pkg:deb/{vendor}/{}@{}?arch={arch}", escaped(debian_name), escaped(version));
                refer("PACKAGE-MANAGER", "purl", purl);
                if deb.is_some() {
                    package["name"] = debian_name.into();
                }
            }
        }
        package["externalRefs"] = references.into();
        if let Some(fields) = package.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        self.packages.push(package);

        for input in inputs {
            let other = id(graph, input.step);
            match input.role {
                Role::Runtime => self.relate(&own_id, "DEPENDS_ON", &other),
                Role::Dep => self.relate(&other, "BUILD_DEPENDENCY_OF", &own_id),
                Role::Tested => self.relate(&own_id, "TEST_OF", &other),
                Role::Toolchain => self.relate(&other, "BUILD_TOOL_OF", &own_id),
                Role::Archive => self.relate(&own_id, "EXPANDED_FROM_ARCHIVE", &other),
                Role::Patches => self.relate(&other, "PATCH_APPLIED", &own_id),
                Role::Base | Role::Patch(_) | Role::Input(_) => self.relate(&own_id, "GENERATED_FROM", &other),
                Role::Package(_) | Role::File(_) | Role::From | Role::Prefer(_) => {
                    self.relate(&own_id, "CONTAINS", &other);
                }
            }
        }
    }

    fn add_patches(&mut self, patched: &str, set: &Object, tree: &Node) -> Result<()> {
        let contents = Contents::of(set, tree);
        for (number, (path, file)) in (1..).zip(tree.files().iter().filter(|(path, _)| path.as_bytes() != b"series")) {
            let own_id = format!("{patched}-patch-{number}");
            let bytes = contents.read(file)?;
            // SPDX requires a SHA-1 of every file.
            let checksums = [("sha1", &SHA1_FOR_LEGACY_USE_ONLY), ("sha256", &SHA256)]
                .map(|(name, algorithm)| checksum(name, HEXLOWER.encode(digest::digest(algorithm, &bytes).as_ref())));
            self.files.push(json!({ "SPDXID": own_id, "fileName": format!("./{path}"), "checksums": checksums }));
            self.relate(&own_id, "PATCH_APPLIED", patched);
        }
        Ok(())
    }

    fn relate(&mut self, element: &str, kind: &'static str, related: &str) {
        self.relationships.insert((element.into(), kind, related.into()));
    }

    /// Returns `text` if it is an SPDX expression, or else a reference that stands for it.
    fn licence(&mut self, text: &str) -> String {
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        match Expression::parse_mode(&text, ParseMode { allow_deprecated: true, ..ParseMode::STRICT }) {
            _ if text.is_empty() => UNKNOWN.into(),
            Ok(expression) if !text.contains("DocumentRef-") && !text.contains("AdditionRef-") => {
                for part in expression.requirements() {
                    if let LicenseItem::Other(own) = &part.req.license {
                        self.own_licences.insert(own.to_string(), own.lic_ref.clone());
                    }
                }
                text
            }
            _ => {
                let reference = format!("LicenseRef-{}-{:.8}", id_part(&text), Hash::of(text.as_bytes()));
                self.own_licences.insert(reference.clone(), text);
                reference
            }
        }
    }

    fn finish(self, name: &str) -> Value {
        let relationships = self.relationships.into_iter().map(|(element, kind, related)| {
            json!({ "spdxElementId": element, "relationshipType": kind, "relatedSpdxElement": related })
        });
        let licences = self.own_licences.into_iter().map(|(reference, words)| {
            json!({ "licenseId": reference, "name": words, "extractedText": format!("The recipe says: {words}") })
        });
        let mut document = json!({
            "spdxVersion": "SPDX-2.3",
            "dataLicense": "CC0-1.0",
            "SPDXID": "SPDXRef-DOCUMENT",
            "name": name,
            "creationInfo": {
                "created": jiff::Timestamp::constant(EPOCH as i64, 0).to_string(),
                "creators": [concat!("Tool: drv-", env!("CARGO_PKG_VERSION"))],
            },
            "packages": self.packages,
            "files": self.files,
            "relationships": relationships.collect::<Vec<_>>(),
            "hasExtractedLicensingInfos": licences.collect::<Vec<_>>(),
        });
        // SPDX requires a namespace that differs between any two documents. It need not be a real page.
        let unique = Hash::of(document.to_string().as_bytes()).short();
        document["documentNamespace"] = format!("https://spdx.org/spdxdocs/{}-{unique}", id_part(name)).into();
        document
    }
}

/// An id ends in a hash, because two names can be spelt alike in it and two packages can have one name.
fn id(graph: &Graph, step: Step) -> String {
    let name = &graph[step].name;
    format!("SPDXRef-{}-{:.8}", id_part(name), Hash::tagged("drv spdx id 1", &(name, graph.id(step))))
}

fn id_part(text: &str) -> String {
    text.chars().map(|c| if c.is_ascii_alphanumeric() || c == '.' { c } else { '-' }).collect()
}

fn escaped(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_').remove(b'~').remove(b':');
    utf8_percent_encode(text, RESERVED).to_string()
}

fn checksum(algorithm: &str, hex: String) -> Value {
    json!({ "algorithm": algorithm.to_uppercase(), "checksumValue": hex })
}

/// SPDX's tools take a URL only if its host has a dotted name.
fn public_url(text: &str) -> Option<String> {
    let url = Url::parse(&redact(text)).ok()?;
    matches!(url.host()?, Host::Domain(name) if name.contains('.')).then(|| url.into())
}

fn download_location(action: &Action) -> String {
    let url = action.locations().iter().find_map(|location| public_url(location));
    match (action, url) {
        (Action::Git(git), Some(url)) => format!("git+{url}@{}", git.rev),
        (_, Some(url)) => url,
        _ if action.is_download() => UNKNOWN.into(),
        _ => "NONE".into(),
    }
}

/// Describes the pin in words, with every location that is not a path on this machine.
fn source_info(action: &Action) -> Option<String> {
    let what = match action {
        Action::Fetch { pin, .. } => format!("The file with {pin}"),
        Action::FetchTree { tree_hash, .. } => format!("The archive that unpacks to the tree {tree_hash}"),
        Action::Git(git) if git.submodules == Submodules::None => format!("The git commit {}", git.rev),
        Action::Git(git) => format!("The git commit {}, with submodules", git.rev),
        Action::Image(image) => format!("The image with {}", image.digest),
        Action::Local(local) => format!("Local files with the tree hash {}", local.tree.hash()),
        _ => return None,
    };
    let places = action.locations().into_iter().filter(|place| !place.starts_with("file:") && !place.starts_with('/'));
    Some(places.fold(what, |text, place| format!("{text}, at {}", redact(&place))))
}
