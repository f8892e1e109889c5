//! A stand-in for the manifest's image.

use std::process::{Command, Stdio};

use serde_json::json;

use crate::support::*;

/// Serves a small Debian that has no compiler, like the real image. Returns the registry and the image's reference.
pub fn serve(s: &Space) -> (Daemon, String) {
    s.write(
        "base/r.toml",
        "toolchain.base.packages = ['dash', 'bash', 'coreutils', 'sed', 'grep', 'findutils', 'tar', 'gzip']",
    );
    let root = s.drv("realise base -f base --no-link").ok().path();
    let port = free_port();
    let storage = json!({ "filesystem": { "rootdirectory": s.path("registry") } });
    let config = json!({ "version": "0.1", "storage": storage, "http": { "addr": format!("127.0.0.1:{port}") } });
    let mut registry = Command::new("docker-registry");
    registry.arg("serve").arg(s.write("registry.yml", config.to_string())).stdout(Stdio::null()).stderr(Stdio::null());
    let registry = Daemon::start(registry, port);
    let script = format!(
        r#"cp -R {root:?} root; chmod -R u+w root; mkdir -p root/var/lib/dpkg root/etc/apt
        for deb in $(find store -name '*.deb'); do dpkg-deb -f "$deb"; printf 'Status: install ok installed\n\n'; done \
          > root/var/lib/dpkg/status
        echo 'deb http://localhost/debian bookworm main' > root/etc/apt/sources.list
        tar -I 'gzip -1' -cf layer.tar.gz -C root .
        skopeo --insecure-policy copy -q --dest-tls-verify=false --digestfile digest \
          tarball:layer.tar.gz docker://127.0.0.1:{port}/base"#
    );
    sh(s.dir(), &script);
    (registry, format!("127.0.0.1:{port}/base@{}", s.read("digest")))
}
