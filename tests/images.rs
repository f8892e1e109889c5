//! Images: from Debian's `docker-registry`, which `skopeo` fills, and from hand-made servers for faults.

use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::downloads::assert_absent;
use crate::downloads::proxy::{Company, keeps_to_no_proxy};
use crate::support::*;

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
/// `me:secret`
const AUTH: &str = "bWU6c2VjcmV0";

fn blob(s: &Space, media_type: &str, bytes: impl AsRef<[u8]>) -> Value {
    s.write(format!("layout/blobs/sha256/{}", sha256(&bytes)), &bytes);
    json!({ "mediaType": media_type, "digest": format!("sha256:{}", sha256(&bytes)), "size": bytes.as_ref().len() })
}

/// Writes an OCI layout, and gives the digest of its index. The upper layer's opaque whiteouts follow a new file and
/// sit over a symlink.
fn layout(s: &Space) -> String {
    sh(
        s.dir(),
        "mkdir -p 0/etc 0/dir 0/kept 1/etc 1/dir 1/link
        echo low | tee 0/etc/gone 0/dir/old 0/kept/x; ln -s kept 0/link
        echo new > 1/dir/new; touch 1/etc/.wh.gone 1/dir/.wh..wh..opq 1/link/.wh..wh..opq
        tar cf 0.tar -C 0 .
        tar cf 1.tar -C 1 --no-recursion dir/new dir/.wh..wh..opq etc/.wh.gone link link/.wh..wh..opq
        gzip -k 0.tar 1.tar",
    );
    let read = |name: String| std::fs::read(s.path(name)).unwrap();
    let manifests = [("arm64", 1), ("amd64", 2)].map(|(cpu, count)| {
        let layer = |n| blob(s, "application/vnd.oci.image.layer.v1.tar+gzip", read(format!("{n}.tar.gz")));
        let diffs: Vec<_> = (0..count).map(|n| format!("sha256:{}", sha256(read(format!("{n}.tar"))))).collect();
        let config = json!({ "os": "linux", "architecture": cpu, "rootfs": { "type": "layers", "diff_ids": diffs } });
        let config = blob(s, "application/vnd.oci.image.config.v1+json", config.to_string());
        let layers: Vec<_> = (0..count).map(layer).collect();
        let manifest = json!({ "schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": layers });
        let mut entry = blob(s, MANIFEST, manifest.to_string());
        entry["platform"] = json!({ "os": "linux", "architecture": cpu });
        entry
    });
    let kind = "application/vnd.oci.image.index.v1+json";
    let index = blob(s, kind, json!({ "schemaVersion": 2, "mediaType": kind, "manifests": manifests }).to_string());
    s.write("layout/index.json", json!({ "schemaVersion": 2, "manifests": [index] }).to_string());
    s.write("layout/oci-layout", r#"{"imageLayoutVersion":"1.0.0"}"#);
    index["digest"].as_str().unwrap().into()
}

fn pin(s: &Space, port: u16, digest: &str) {
    s.write("derivations/a.toml", format!("[toolchain.a]\nimage = '127.0.0.1:{port}/team/base:1@{digest}'\n"));
}

#[track_caller]
fn gets_image(drv: Drv) -> Output {
    let output = drv.ok();
    let listing = sh(output.path(), "find . -mindepth 1 -printf '%P:%y\\n' | LC_ALL=C sort | xargs");
    assert_eq!(listing, "dir/new:f dir:d etc:d kept/x:f kept:d link:d\n");
    output
}

/// Answers as a registry would, from the layout.
fn blobs(s: &Space) -> impl Fn(&Request, &mut std::net::TcpStream) + use<> {
    let dir = s.path("layout/blobs/sha256");
    move |request, stream| match std::fs::read(dir.join(request.path.rsplit(':').next().unwrap())) {
        Ok(bytes) => reply(stream, 200, &[], bytes),
        Err(_) => reply(stream, 404, &[], r#"{"errors":[{"code":"BLOB_UNKNOWN","message":"blob unknown"}]}"#),
    }
}

/// `more` is YAML that follows the `http` section's address.
fn registry(s: &Space, more: &str) -> (Daemon, u16) {
    let (port, data) = (free_port(), s.path("registry"));
    let config = format!(
        "version: 0.1\nstorage:\n  filesystem:\n    rootdirectory: {data:?}\nhttp:\n  addr: 127.0.0.1:{port}\n{more}"
    );
    let mut command = Command::new("docker-registry");
    command
        .arg("serve")
        .arg(s.write("registry.yml", config))
        .current_dir(s.dir())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    (Daemon::start(command, port), port)
}

/// Fills the space's registry, and gives the digest that it has there.
fn push(s: &Space, flags: &str) -> String {
    let (_registry, port) = registry(s, "");
    let target =
        format!("--dest-tls-verify=false --digestfile digest oci:layout docker://127.0.0.1:{port}/team/base:1");
    sh(s.dir(), &format!("HOME=$PWD/home skopeo --insecure-policy copy -q {flags} {target}; cat digest"))
}

fn log_in(s: &Space, port: u16, entry: Value) {
    s.write(
        "home/.docker/config.json",
        json!({ "auths": { format!("http://127.0.0.1:{port}/v2/"): entry } }).to_string(),
    );
}

#[test]
#[ignore = "needs docker-registry and skopeo"]
fn indexes_and_manifests_of_each_format_give_one_tree() {
    for flags in ["--all", "--all --format v2s2", "--dest-compress-format zstd --dest-compress", "--format v2s2"] {
        let s = Space::new();
        layout(&s);
        let digest = push(&s, flags);
        let (_registry, port) = registry(&s, "");
        pin(&s, port, &digest);
        gets_image(s.drv("realise a"));
        assert_eq!(
            sh(s.store(), "cat downloads/blob-*/bytes | od -An -tx1 -w999999").contains("28 b5 2f fd"),
            flags.contains("zstd")
        );
        pin(&s, port, &format!("sha256:{}", "0".repeat(64)));
        s.drv("realise a").fails().says("manifest unknown").says("check the repository and the digest");
    }
}

#[test]
#[ignore = "needs docker-registry, skopeo and openssl"]
fn basic_authentication_over_tls_takes_dockers_login_or_its_helper() {
    let s = Space::new();
    layout(&s);
    let digest = push(&s, "--all");
    s.write("users", "me:$2b$04$Gg0JpOJkiqyYjkqFNzjAAecbIZBCDGt35plUjw59XzVPdq5QaYCKW\n");
    sh(
        s.dir(),
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=r -keyout key -out cert \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    );
    let (_registry, port) =
        registry(&s, "  tls: {certificate: cert, key: key}\nauth:\n  htpasswd: {realm: r, path: users}\n");
    pin(&s, port, &digest);
    let realise = |store| s.drv("realise a --store").arg(store).env("SSL_CERT_FILE", s.path("cert"));
    realise("first").fails().says("HTTP 401").says(format!("docker login 127.0.0.1:{port}"));
    log_in(&s, port, json!({ "auth": AUTH }));
    gets_image(realise("first"));
    assert_absent(&s.path("first"), AUTH);

    s.write("home/.docker/config.json", r#"{ "credsStore": "test" }"#);
    realise("second").fails().says("`docker-credential-test` is not installed");
    let answer = json!({ "Username": "me", "Secret": "secret" });
    s.write(
        "bin/docker-credential-test",
        format!("#!/bin/sh\nread h; [ $1$h = get127.0.0.1:{port} ] && echo '{answer}'\n"),
    );
    sh(s.dir(), "chmod +x bin/*");
    gets_image(realise("second").env("PATH", s.path("bin")));
}

#[test]
#[ignore = "needs docker-registry, skopeo and openssl"]
fn token_authentication_takes_a_password_or_an_identity_token() {
    let s = Space::new();
    layout(&s);
    let digest = push(&s, "--all");
    let access = json!([{ "type": "repository", "name": "team/base", "actions": ["pull"] }]);
    s.write("claims", json!({ "iss": "i", "aud": "hub", "exp": 1_u64 << 33, "access": access }).to_string());
    let token = sh(
        s.dir(),
        r#"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=i -keyout key -out cert
        b() { basenc --base64url -w0 | tr -d =; }
        chain=$(openssl x509 -in cert -outform der | base64 -w0)
        signed=$(printf '{"alg":"RS256","x5c":["%s"]}' $chain | b).$(b < claims)
        printf %s.%s $signed $(printf %s $signed | openssl dgst -sha256 -sign key | b)"#,
    );
    let issuer = Server::start(move |request, stream| {
        let (wanted, form) =
            ("service=hub&scope=repository%3Ateam%2Fbase%3Apull", String::from_utf8_lossy(&request.body));
        if request.path.ends_with(wanted) && request.header("authorization") == Some(&format!("Basic {AUTH}")) {
            reply(stream, 200, &[], json!({ "token": token }).to_string());
        } else if form == format!("{wanted}&grant_type=refresh_token&client_id=drv&refresh_token=a%26b") {
            reply(stream, 200, &[], json!({ "access_token": token }).to_string());
        } else {
            reply(stream, 401, &[], "");
        }
    });
    let auth = format!(
        "auth:\n  token: {{realm: '{}', service: hub, issuer: i, rootcertbundle: cert}}\n",
        issuer.url("token")
    );
    let (_registry, port) = registry(&s, &auth);
    pin(&s, port, &digest);
    s.drv("realise a").fails().says("docker login");
    for (store, entry) in
        [("first", json!({ "auth": AUTH })), ("second", json!({ "auth": "bWU6", "identitytoken": "a&b" }))]
    {
        log_in(&s, port, entry);
        gets_image(s.drv("realise a --store").arg(store));
    }
    assert_eq!(issuer.requests().len(), 3);
}

#[test]
fn an_expired_token_is_renewed_and_none_follows_a_redirect() {
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
    let s = Space::new();
    let digest = layout(&s);
    let issued = AtomicU32::new(0);
    let issuer = Server::start(move |_, stream| {
        reply(stream, 200, &[], json!({ "token": issued.fetch_add(1, Relaxed).to_string() }).to_string());
    });
    let storage = Server::start(blobs(&s));
    let (challenge, elsewhere) = (format!("Bearer realm=\"{}\"", issuer.url("")), storage.url(""));
    let registry = Server::start(move |request, stream| match request.header("authorization") {
        Some(token) if token != "Bearer 0" || request.path.contains("/manifests/") => {
            reply(stream, 307, &[("Location", &format!("{elsewhere}{}", &request.path[1..]))], "");
        }
        _ => reply(stream, 401, &[("WWW-Authenticate", &challenge)], ""),
    });
    pin(&s, registry.port, &digest);
    gets_image(s.drv("realise a"));
    assert_eq!(issuer.requests().len(), 2);
    assert!(storage.requests().iter().all(|request| request.header("authorization").is_none()));
}

#[test]
fn an_altered_missing_or_oversized_part_is_an_error() {
    let s = Space::new();
    let digest = layout(&s);
    pin(&s, Server::start(blobs(&s)).port, &digest);
    s.drv("realise a").env("DRV_LIMIT_REPLY_SIZE", "100").fails().says("`limits.reply_size`");
    let layer = format!("layout/blobs/sha256/{}", sha256(std::fs::read(s.path("1.tar.gz")).unwrap()));
    sh(s.dir(), &format!("cp 0.tar.gz {layer}"));
    s.drv("realise a").fails().says("does not match the pin");
    sh(s.dir(), &format!("rm {layer}"));
    s.drv("realise a").fails().says("HTTP 404: blob unknown");
    sh(s.dir(), &format!("cp 1.tar.gz {layer}; for kept in store/downloads/blob-*/bytes; do echo >> $kept; done"));
    gets_image(s.drv("realise a"));
}

#[test]
fn a_part_must_have_the_size_that_is_stated() {
    let s = Space::new();
    layout(&s);
    let registry = Server::start(blobs(&s));
    let mut layer = blob(&s, "application/vnd.oci.image.layer.v1.tar", std::fs::read(s.path("0.tar")).unwrap());
    for (size, why) in [(100, "it has over 100 bytes"), (1 << 30, "bytes, and not 1073741824")] {
        layer["size"] = size.into();
        let manifest = json!({ "config": blob(&s, "", "{}"), "layers": [layer] });
        pin(&s, registry.port, blob(&s, MANIFEST, manifest.to_string())["digest"].as_str().unwrap());
        s.drv("realise a").fails().says(why);
    }
}

#[test]
fn a_refusal_is_told_by_its_code_if_it_has_no_message() {
    let s = Space::new();
    let errors = r#"{"errors":[{"code":"NAME_UNKNOWN","message":""}]}"#;
    pin(&s, Server::start(move |_, stream| reply(stream, 404, &[], errors)).port, &layout(&s));
    s.drv("realise a").fails().says("HTTP 404: NAME_UNKNOWN");
}

#[test]
fn a_token_server_gets_dockers_login_alone_and_cannot_pass_it_on() {
    let s = Space::new();
    let elsewhere = Server::start(|_, stream| reply(stream, 200, &[], r#"{"token":"t"}"#));
    let target = elsewhere.url("");
    let issuer = Server::start(move |request, stream| match &*request.method {
        "POST" => reply(stream, 307, &[("Location", &target)], ""),
        _ => reply(stream, 501, &[], ""),
    });
    let challenge = format!("Bearer realm=\"{}\"", issuer.url(""));
    let registry = Server::start(move |_, stream| reply(stream, 401, &[("WWW-Authenticate", &challenge)], ""));
    pin(&s, registry.port, &layout(&s));
    s.write("home/.netrc", "default login me password mine\n");
    s.drv("realise a").fails().says("HTTP 501").says("try again later");
    log_in(&s, registry.port, json!({ "identitytoken": "secret" }));
    s.drv("realise a").fails().says("HTTP 307");
    assert!([registry.requests(), issuer.requests()].concat().iter().all(|it| it.header("authorization").is_none()));
    assert!(elsewhere.requests().is_empty());
}

#[test]
fn a_proxy_serves_all_but_the_hosts_in_no_proxy() {
    let s = Space::new();
    pin(&s, Server::start(blobs(&s)).port, &layout(&s));
    keeps_to_no_proxy(|| s.drv("realise a"));
}

#[test]
fn a_layout_or_an_export_is_a_mirror() {
    let s = Space::new();
    let registry = Server::start(|_, stream| reply(stream, 404, &[], ""));
    let digest = layout(&s);
    pin(&s, registry.port, &digest);
    s.drv("realise a --offline").fails().says(&digest);
    gets_image(s.drv("realise a --offline --mirror layout"));
    s.drv("export a --format sources -o out --offline").ok();
    gets_image(s.drv("realise a --store second --offline --mirror out"));
    gets_image(s.drv("realise a --store third --mirror").arg(Server::files(s.path("out")).url("")));
    assert!(registry.requests().is_empty());
}

#[test]
#[ignore = "needs openssl"]
fn a_company_proxy_and_authority_serve_images() {
    let s = Space::new();
    let digest = layout(&s);
    sh(
        s.dir(),
        "mkdir -p www/v2/a/blobs; ln -s blobs www/v2/a/manifests
        for blob in layout/blobs/sha256/*; do cp $blob www/v2/a/blobs/sha256:${blob##*/}; done",
    );
    let company = Company::serving(&s, "www");
    s.write("derivations/a.toml", format!("[toolchain.a]\nimage = '{}@{digest}'\n", company.url("a")));
    gets_image(company.behind(s.drv("realise a")));
}
