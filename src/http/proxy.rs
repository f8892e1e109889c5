//! The proxy variables, which reqwest, git and apt each read in their own way.

use std::env;
use std::process::Command;

/// Reads a variable in lower or upper case. Lower case wins, as it does when the user runs git or apt.
fn variable(name: &str) -> Option<String> {
    [name, &name.to_uppercase()].into_iter().filter_map(|name| env::var(name).ok()).find(|value| !value.is_empty())
}

fn exceptions() -> Vec<String> {
    variable("no_proxy").unwrap_or_default().split(',').map(|host| host.trim().into()).collect()
}

/// Whether `no_proxy` holds `*`. drv checks this itself, because reqwest applies `*` to names but not to addresses, and
/// apt ignores it.
pub fn is_off() -> bool {
    exceptions().iter().any(|host| host == "*")
}

/// Whether even plain HTTP may need certificates, to reach its proxy.
pub fn needs_tls() -> bool {
    let is_secure = |name| env::var(name).is_ok_and(|proxy| proxy.starts_with("https:"));
    ["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"].into_iter().any(is_secure)
}

/// Sets a program's proxy variables in the form that apt needs: it reads only lower-case names, ignores `all_proxy`, and
/// treats a space as part of a host's name.
pub fn pass_proxy_to(command: &mut Command) {
    for name in ["http_proxy", "https_proxy", "all_proxy"] {
        command.env_remove(name).env_remove(name.to_uppercase());
        let proxy = variable(name).or_else(|| variable("all_proxy")).filter(|_| !is_off());
        if let Some(proxy) = proxy {
            command.env(name, proxy);
        }
    }
    command.env("no_proxy", exceptions().join(","));
}
