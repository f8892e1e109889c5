//! Resolves an `s3://` URL to a bucket. Credentials come from variables and files, never from a metadata service.

use std::collections::BTreeMap;
use std::path::PathBuf;

use ini::{Ini, ParseOption};
use percent_encoding::percent_decode_str;
use rusty_s3::{Credentials, UrlStyle};
use url::{Host, Url};

use super::Bucket;
use crate::cache::{Error, Result};

const OPTIONS: [&str; 4] = ["endpoint", "region", "style", "profile"];

/// A parsed `s3://BUCKET/PREFIX?OPTION=VALUE&…`.
pub struct Address {
    bucket: String,
    prefix: String,
    options: BTreeMap<String, String>,
}

impl Address {
    pub fn parse(url: &Url) -> std::result::Result<Self, String> {
        let options: BTreeMap<_, _> = url.query_pairs().into_owned().collect();
        if let Some(unknown) = options.keys().find(|name| !OPTIONS.contains(&name.as_str())) {
            return Err(format!("`{unknown}` is not one of `{}`", OPTIONS.join("`, `")));
        }
        if options.get("style").is_some_and(|style| style != "path" && style != "virtual") {
            return Err("`style` is `path` or `virtual`".into());
        }
        if url.port().is_some() || !url.username().is_empty() {
            return Err("only the bucket follows `s3://`; a server is named by `?endpoint=URL`".into());
        }
        let path = percent_decode_str(url.path()).decode_utf8_lossy();
        let prefix = path.split('/').filter(|part| !part.is_empty()).flat_map(|part| [part, "/"]).collect();
        Ok(Self { bucket: url.host_str().ok_or("it names no bucket")?.into(), prefix, options })
    }

    /// Fills in what the URL leaves out as AWS's own tools do: from variables, then from the profile.
    pub fn resolve(self, variable: impl Fn(&str) -> Option<String>) -> Result<Bucket> {
        let profile = profile(self.options.get("profile").cloned().or_else(|| variable("AWS_PROFILE")), &variable)?;
        let setting = |option: &str, variables: [&str; 2], key: &str| {
            let from_variables = variables.into_iter().find_map(&variable);
            self.options.get(option).cloned().or(from_variables).or_else(|| profile.get(key).cloned())
        };
        let region = setting("region", ["AWS_REGION", "AWS_DEFAULT_REGION"], "region").unwrap_or("us-east-1".into());
        let own_endpoint = setting("endpoint", ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"], "endpoint_url");
        // AWS's certificate does not cover a host name made of a bucket with dots.
        let by_path = own_endpoint.is_some() || self.bucket.contains('.');
        let by_path = self.options.get("style").map_or(by_path, |style| style == "path");
        let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
        let endpoint = own_endpoint.unwrap_or_else(|| format!("https://s3.{region}.{domain}"));
        let bad = || Error::S3Settings(format!("`{endpoint}` is not an endpoint like `https://s3.example.org`"));
        let url = Url::parse(&format!("{}/", endpoint.trim_end_matches('/'))).map_err(|_| bad())?;
        if !by_path && matches!(url.host(), Some(Host::Ipv4(_) | Host::Ipv6(_))) {
            return Err(Error::S3Settings("`style=virtual` needs an endpoint with a host name".into()));
        }
        let style = if by_path { UrlStyle::Path } else { UrlStyle::VirtualHost };
        let bucket = rusty_s3::Bucket::new(url, style, self.bucket, region).map_err(|_| bad())?;

        let from_variables = credentials(|key| variable(&key.to_uppercase()))?;
        let credentials = match from_variables.filter(|_| !self.options.contains_key("profile")) {
            None => credentials(|key| profile.get(key).cloned())?,
            found => found,
        };
        let ca_bundle = variable("AWS_CA_BUNDLE").or_else(|| profile.get("ca_bundle").cloned()).map(PathBuf::from);
        Ok(Bucket { bucket, prefix: self.prefix, credentials, ca_bundle })
    }
}

fn credentials(get: impl Fn(&str) -> Option<String>) -> Result<Option<Credentials>> {
    match (get("aws_access_key_id"), get("aws_secret_access_key"), get("aws_session_token")) {
        (Some(key), Some(secret), Some(token)) => Ok(Some(Credentials::new_with_token(key, secret, token))),
        (Some(key), Some(secret), None) => Ok(Some(Credentials::new(key, secret))),
        (None, None, _) => Ok(None),
        _ => Err(Error::S3Settings("an access key's id and its secret are needed together".into())),
    }
}

/// Reads a profile's keys from AWS's two files.
fn profile(name: Option<String>, variable: impl Fn(&str) -> Option<String>) -> Result<BTreeMap<String, String>> {
    let wanted = name.as_deref().unwrap_or("default");
    let mut keys = BTreeMap::new();
    for (named_by, usual) in [("AWS_CONFIG_FILE", ".aws/config"), ("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials")] {
        let path = variable(named_by).map(PathBuf::from).or_else(|| Some(PathBuf::from(variable("HOME")?).join(usual)));
        let Some(path) = path.filter(|path| path.exists()) else { continue };
        let literal = ParseOption { enabled_quote: false, enabled_escape: false, ..ParseOption::default() };
        let file = Ini::load_from_file_opt(&path, literal)
            .map_err(|error| Error::S3Settings(format!("`{}`: {error}", path.display())))?;
        let sections = [wanted.into(), format!("profile {wanted}")].map(|name: String| file.section(Some(name)));
        let pairs = sections.into_iter().flatten().flat_map(|section| section.iter());
        keys.extend(pairs.map(|(key, value)| (key.to_lowercase(), value.to_owned())));
    }
    match name {
        Some(name) if keys.is_empty() => Err(Error::S3Settings(format!("there is no profile `{name}`"))),
        _ => Ok(keys),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::http::Method;

    /// Returns the URL that would be requested. Nothing is sent.
    fn url(cache: &str, variables: &[(&str, &str)]) -> String {
        let variable = |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| (*value).into());
        let bucket = Address::parse(&cache.parse().unwrap()).unwrap().resolve(variable);
        bucket.map_or_else(|error| error.to_string(), |bucket| bucket.url(&Method::GET, "v1/signers").into())
    }

    #[test]
    fn an_address_is_by_path_or_by_host() {
        assert_eq!(url("s3://team", &[]), "https://team.s3.us-east-1.amazonaws.com/v1/signers");
        let in_ireland = [("AWS_REGION", "eu-west-1")];
        assert_eq!(url("s3://a.b/x y//z/", &in_ireland), "https://s3.eu-west-1.amazonaws.com/a.b/x%20y/z/v1/signers");
        let own = [("AWS_ENDPOINT_URL", "http://s3.test:9000")];
        assert_eq!(url("s3://team", &own), "http://s3.test:9000/team/v1/signers");
        assert_eq!(url("s3://team?style=virtual", &own), "http://team.s3.test:9000/v1/signers");
        assert_eq!(url("s3://team?endpoint=https://other.test/s3", &own), "https://other.test/s3/team/v1/signers");
        assert!(url("s3://team?endpoint=s3.test:9000", &[]).contains("is not an endpoint"));
    }

    #[test]
    fn credentials_come_from_variables_and_then_from_the_profile() {
        let home = tempfile::tempdir().unwrap();
        fs_err::create_dir(home.path().join(".aws")).unwrap();
        let keys =
            "\u{feff}[ci]\r\naws_access_key_id = FILED\r\naws_secret_access_key = s\r\naws_session_token = t=\r\n";
        fs_err::write(home.path().join(".aws/credentials"), keys).unwrap();
        fs_err::write(home.path().join(".aws/config"), "[profile ci]\nregion=eu-north-1\ns3 =\n  x = y\n").unwrap();
        let home = ("HOME", home.path().to_str().unwrap());
        let ci = ("AWS_PROFILE", "ci");
        let id = ("AWS_ACCESS_KEY_ID", "SET");
        let secret = ("AWS_SECRET_ACCESS_KEY", "s");

        let filed = url("s3://team", &[home, ci]);
        assert!(["Credential=FILED", "eu-north-1", "Security-Token=t%3D"].iter().all(|part| filed.contains(part)));
        assert!(url("s3://team", &[home, ci, id, secret]).contains("Credential=SET"));
        assert!(url("s3://team?profile=ci", &[home, id, secret]).contains("Credential=FILED"));
        assert!(url("s3://team?profile=cj", &[home]).contains("no profile `cj`"));
        assert!(url("s3://team", &[id]).contains("needed together"));
    }
}
