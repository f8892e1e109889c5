//! `cargo bench [-- [--rounds N] [JOB…]]`: each job with drv, with Nix and with the bare tool that is its floor.
//!
//! The sides take turns, each in a new directory after a `sync`, and each is checked to have done the work. No ratio
//! decides the exit code. `docs/performance.md` has the method and the results.

mod bench;
mod growth;
mod hip;
mod jobs;
mod sizes;

use bench::Bench;
use clap::Parser;

type Job = fn(&mut Bench);

const JOBS: [(&str, Job); 15] = [
    ("hip", hip::clean_and_cached),
    ("builds", jobs::builds),
    ("unpack", jobs::unpack_binaries),
    ("sources", jobs::unpack_sources),
    ("add", jobs::add_and_verify),
    ("cache", jobs::push_and_pull),
    ("gc", jobs::collect),
    ("package", sizes::package),
    ("patch", sizes::patch),
    ("checkout", sizes::checkout),
    ("start", sizes::start),
    ("diff", sizes::diff),
    ("graph", |bench| sizes::graph(bench, "10,000", 10_000)),
    ("huge-graph", |bench| sizes::graph(bench, "100,000", 100_000)),
    ("growth", growth::every_command),
];

#[derive(Parser)]
struct Args {
    /// [default: all]
    #[arg(value_parser = JOBS.map(|(name, _)| name))]
    jobs: Vec<String>,

    #[arg(long, default_value = "5")]
    rounds: std::num::NonZeroUsize,

    /// Cargo passes it.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() {
    let args = Args::parse();
    let mut bench = Bench::new(args.rounds.get());
    println!("| job | drv | Nix | Nix ÷ drv | floor | drv ÷ floor | peak memory: drv, Nix |");
    println!("| --- | --- | --- | --- | --- | --- | --- |");
    for (name, job) in JOBS {
        if args.jobs.is_empty() || args.jobs.iter().any(|wanted| wanted == name) {
            job(&mut bench);
            bench.clear();
        }
    }
}
