//! The proxy variables, where reqwest, git and apt would not agree on them.

use std::env;
use std::process::Command;

/// In either case. The lower one wins, as it does for git and apt when the user runs them.
fn variable(name: &str) -> Option<String> {
    [name, &name.to_uppercase()].into_iter().filter_map(|name| env::var(name).ok()).find(|value| !value.is_empty())
}

fn exceptions() -> Vec<String> {
    variable("no_proxy").unwrap_or_default().split(',').map(|host| host.trim().into()).collect()
}

/// To reqwest a `*` is every name but no address, and to apt it is nothing.
pub fn is_off() -> bool {
    exceptions().iter().any(|host| host == "*")
}

/// Whether even plain HTTP may need certificates, to reach its proxy.
pub fn needs_tls() -> bool {
    let is_secure = |name| env::var(name).is_ok_and(|proxy| proxy.starts_with("https:"));
    ["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"].into_iter().any(is_secure)
}

/// apt reads only the lower-case names, knows no `all_proxy`, and takes a space for a part of a host's name.
pub fn lend_proxy(command: &mut Command) {
    for name in ["http_proxy", "https_proxy", "all_proxy"] {
        command.env_remove(name).env_remove(name.to_uppercase());
        let proxy = variable(name).or_else(|| variable("all_proxy")).filter(|_| !is_off());
        command.envs(proxy.map(|proxy| (name, proxy)));
    }
    command.env("no_proxy", exceptions().join(","));
}
