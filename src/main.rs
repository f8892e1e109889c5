//! drv: a content-addressed derivation store. `docs/architecture.md` is the map.

mod archive;
mod cache;
mod cli;
mod derivation;
mod fetch;
mod http;
mod limit;
mod patch;
mod realise;
mod recipe;
mod sandbox;
mod store;
mod text;
mod tree;
#[cfg(test)]
mod trial;
mod watch;

fn main() -> std::process::ExitCode {
    sandbox::early_main();
    cli::main()
}
