//! Patched trees in a store and a cache that release 0.1.0 wrote.
//!
//! `patched.tar.gz` has the recipes, and the store and cache after `drv push app wrong` and `drv gc`. The source `wrong`
//! is a mailbox that edits a file and then renames it, for which that release gave a wrong tree. `app` is built from
//! `right`, a mailbox that it applied correctly. The toolchain is not in the archive, so `app` cannot be built again.

use crate::support::*;

#[test]
fn a_wrong_patched_tree_is_made_again_and_a_build_on_a_right_one_is_kept() {
    for is_from_cache in [false, true] {
        let s = Space::new();
        s.write("patched.tar.gz", include_bytes!("patched.tar.gz"));
        sh(s.dir(), "tar xzf patched.tar.gz --no-same-owner");
        assert_eq!(sh(s.dir(), "cat store/objects/*-wrong/moved"), "one\ntwo\nthree\n");
        let old_app = s.path(sh(s.dir(), "echo store/objects/*-app").trim());
        let mut flags = "--offline --no-link".to_string();
        if is_from_cache {
            sh(s.dir(), "mv store unused");
            flags += &format!(" --cache ./cache --trust {}", s.read("key.pub").trim());
        }

        let corrected = s.drv(format!("realise wrong {flags}")).ok().path();
        assert_eq!(sh(&corrected, "ls; cat moved"), "moved\nreadme\none\n2\nthree\n");
        assert_eq!(s.drv(format!("realise app {flags}")).ok().path(), old_app);
        s.drv("verify").ok();
    }
}
