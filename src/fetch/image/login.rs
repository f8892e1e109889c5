//! What `docker login` saved for a registry, in `config.json` or with a credential helper.

use std::collections::BTreeMap;
use std::env;
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;

use data_encoding::BASE64;
use serde::Deserialize;

use crate::fetch::{Error, Result, program};
use crate::text::without_bom;
use crate::watch::Watch;
use crate::{http, limit};

pub const DOCKER_HUB: &str = "docker.io";
/// The name under which Docker saves Docker Hub's login.
const DOCKER_HUB_KEY: &str = "https://index.docker.io/v1/";

pub enum Login {
    Password {
        user: String,
        password: String,
    },
    /// An OAuth 2 refresh token.
    Identity(String),
}

impl Login {
    /// The value of an `Authorization` header, for a password.
    pub fn basic(self) -> Option<String> {
        if let Self::Password { user, password } = self { Some(http::basic(&user, &password)) } else { None }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    auths: BTreeMap<String, Saved>,
    cred_helpers: BTreeMap<String, String>,
    creds_store: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Saved {
    auth: String,
    identitytoken: String,
    #[serde(alias = "Username")]
    username: String,
    #[serde(alias = "Secret")]
    password: String,
}

impl Saved {
    fn login(&self) -> Option<Login> {
        let decoded = String::from_utf8(BASE64.decode(self.auth.trim().as_bytes()).ok()?).ok()?;
        match decoded.split_once(':').unwrap_or((&self.username, &self.password)) {
            _ if !self.identitytoken.is_empty() => Some(Login::Identity(self.identitytoken.clone())),
            ("<token>", token) => Some(Login::Identity(token.into())),
            ("", "") => None,
            (user, password) => Some(Login::Password { user: user.into(), password: password.into() }),
        }
    }
}

/// Returns a registry's host, given a URL, a repository or any alias of Docker Hub.
pub fn host_of(key: &str) -> &str {
    match key.split_once("://").map_or(key, |(_, rest)| rest).split('/').next().unwrap_or_default() {
        "index.docker.io" | "registry-1.docker.io" => DOCKER_HUB,
        host => host,
    }
}

/// Finds the saved login for `host`. A public image needs none, so a failure here is only a warning.
pub fn find(host: &str, watch: &Watch) -> Option<Login> {
    let dir = env::var_os("DOCKER_CONFIG").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".docker")))?;
    let path = dir.join("config.json");
    let bytes = match std::fs::File::open(&path).and_then(|file| limit::RECIPE_SIZE.read(file)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return None,
        read => read.unwrap_or_default(),
    };
    // The parser's own message may quote a password.
    let Ok(config) = serde_json::from_slice::<Config>(without_bom(&bytes)) else {
        watch.warn(format!("`{}` is unreadable or malformed, and so not used", path.display()));
        return None;
    };
    let own = config.cred_helpers.iter().find(|(key, _)| host_of(key) == host).map(|(_, helper)| helper);
    let helper = Some(own.unwrap_or(&config.creds_store)).filter(|helper| !helper.is_empty());
    if let Some(helper) = helper {
        match ask_helper(helper, host, watch) {
            Ok(Some(login)) => return Some(login),
            Ok(None) => {}
            Err(error) => watch.warn(error.to_string()),
        }
    }
    config.auths.iter().filter(|(key, _)| host_of(key) == host).find_map(|(_, saved)| saved.login())
}

fn ask_helper(helper: &str, host: &str, watch: &Watch) -> Result<Option<Login>> {
    let (question, mut writer) = io::pipe()?;
    writer.write_all(if host == DOCKER_HUB { DOCKER_HUB_KEY } else { host }.as_bytes())?;
    drop(writer);
    let mut command = program::command(format!("docker-credential-{helper}"));
    match program::run(command.arg("get").stdin(question), "Docker's credential helper", watch) {
        Ok(answer) => Ok(serde_json::from_slice::<Saved>(&answer).ok().and_then(|saved| saved.login())),
        // A helper also fails when it has no login for the host. Only the error for a missing helper has a hint.
        Err(Error::Miss { hint: None, .. }) => Ok(None),
        Err(error) => Err(error),
    }
}
