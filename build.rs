//! Rebuilds drv when a built-in recipe is added, changed or removed.

fn main() {
    println!("cargo::rerun-if-changed=derivations");
}
