//! A stand-in for the manifest's image.

use crate::support::*;

/// Serves a small Debian that has no compiler, like the real image. Returns the registry and the image's reference.
pub fn serve(s: &Space) -> (Daemon, String) {
    s.write(
        "base/r.toml",
        "toolchain.base.packages = ['dash', 'bash', 'coreutils', 'sed', 'grep', 'findutils', 'tar', 'gzip']",
    );
    let root = s.drv("realise base -f base --no-link").ok().path();
    let (registry, port) = docker_registry(s);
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
