//! Tests of `drv cache add`, `list` and `remove`.

use super::*;

const FILE: &str = "home/.config/drv/config.toml";
const KEY: &str = "ci:11qYAYKxCrfVS/7TyWQHOg7hcvPapiMlrwIaaPcHURo=";

#[test]
fn caches_and_keys_are_added_once_listed_in_order_and_removed() {
    let space = Space::new();
    space.drv(format!("cache add https://cache.test/ --trust ' {KEY}\r\n'")).ok();
    space.drv(format!("cache add https://cache.test --trust {KEY}")).ok().says("already");
    space.drv("cache add ./shared").ok();
    let listed = serde_json::json!({ "caches": ["https://cache.test/", space.path("shared")], "trust": [KEY] });
    assert_eq!(space.drv("cache list --json").ok().json(), listed);
    space.drv("cache remove ci https://other.test").fails().says("`https://other.test` is not in");
    assert_eq!(space.drv("cache list --json").ok().json(), listed);
    space.drv(format!("cache remove https://cache.test ./shared {KEY}")).ok();
    assert_eq!(space.drv("cache list").ok().stdout, "");
}

#[test]
fn the_file_keeps_its_comments_its_line_ends_and_its_link() {
    let space = Space::new();
    space.write("dotfiles/drv.toml", "\u{feff}# mine\r\njobs = 3 # few\r\n\r\n[limits]\r\nentries = 99\r\n");
    sh(space.dir(), &format!("mkdir -p home/.config/drv; ln -s $PWD/dotfiles/drv.toml {FILE}"));
    space.drv("cache add s3://team").ok().says("no key is trusted");
    let expected = "# mine\r\njobs = 3 # few\r\ncaches = [\"s3://team\"]\r\n\r\n[limits]\r\nentries = 99\r\n";
    assert!(space.read("dotfiles/drv.toml") == expected && space.path(FILE).is_symlink(), "{}", space.read(FILE));
}

#[test]
fn a_bad_url_or_key_is_named_and_changes_nothing() {
    let space = Space::new();
    for (arguments, cause) in [
        ("cache.test", "no scheme"),
        ("ftp://cache.test", "`ftp:` is not"),
        ("file://srv/cache", "three slashes"),
        ("s3://team?regoin=x", "`regoin` is not one of"),
        ("s3://cache.test:9000/team", "?endpoint="),
        ("https://cache.test --trust ci:abc", "not a public key"),
    ] {
        space.drv(format!("cache add {arguments}")).exits(2).says(cause);
    }
    assert!(!space.path(FILE).exists());
}
