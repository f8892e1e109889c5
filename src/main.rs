//! drv: a content-addressed derivation store. `docs/architecture.md` is the map.

mod archive;
mod bisect;
mod builder;
mod cache;
mod cli;
mod derivation;
mod doctor;
mod executor;
mod explain;
mod export;
mod fetch;
mod file;
#[cfg(test)]
mod fuzz;
mod http;
mod limit;
mod patch;
mod realise;
mod recipe;
mod report;
mod sandbox;
mod store;
mod text;
mod tree;
mod watch;

fn main() -> std::process::ExitCode {
    sandbox::early_main();
    cli::main()
}
