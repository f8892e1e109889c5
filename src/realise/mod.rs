//! The way from names to objects in the store. Start reading at [`Session::realise`].
//!
//! | module | job |
//! | --- | --- |
//! | `session`, `target` | resolve names to steps and store paths, fill in the lock, and start a run |
//! | `memo`, `summary` | answer a repeated request with no run, and say what a request gave |
//! | `plan` | says which task comes next, and does no I/O |
//! | `schedule` | gives the plan's tasks to worker threads, as far as the machine has room |
//! | `fallbacks` | does the tasks: find a record, obtain its object, or else run the derivation |
//! | `kind` | runs a derivation, with a file for each kind |
//! | `damage` | checks inputs and targets, and has what was edited in the store made again |
//! | `run` | records what became of each step |
//! | `dry_run`, `no_build`, `check`, `compare`, `test`, `update`, `repair`, `enter`, `records` | the other things that a session does |

mod check;
mod compare;
mod damage;
mod dry_run;
mod enter;
mod error;
mod event;
mod fallbacks;
mod kind;
mod memo;
mod no_build;
mod plan;
mod records;
mod repair;
pub mod run;
mod schedule;
mod session;
mod summary;
mod target;
mod test;
mod update;

pub use check::{Checked, Mismatch};
pub use compare::{Compared, Signed};
pub use dry_run::PlannedStep;
pub use enter::{BuildShellOptions, Programs, View};
pub use error::{Error, Result};
pub use event::{Activity, Event};
pub use repair::Tainted;
pub use session::{Options, Session};
pub use summary::{Product, Summary};
pub use target::{Realised, StorePath, Target, is_path, recipes_at};
pub use test::{TestResult, Verdict};
pub use update::{Fit, PatchStatus, Rebuild, Update};
