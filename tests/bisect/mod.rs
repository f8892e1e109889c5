//! `drv bisect`

mod causes;
mod commits;
mod rocr;

use serde_json::Value;

use crate::support::*;

/// This test fails if any file of `app` says `broken`.
const TEST: &str = "[test.app-works]\nof = 'app'\ntemplate = 'sh'\nscript = '! grep -r broken $prefix'\n";
const COMMAND: &str = "-- sh -c '! grep -r broken /opt/rocm'";

/// Writes the recipes `old` and `new`, from one function of which end it is.
fn ends(s: &Space, recipe: impl Fn(usize) -> String) {
    for (end, dir) in ["old", "new"].into_iter().enumerate() {
        s.recipe(recipe(end));
        sh(s.dir(), &format!("mkdir -p {dir}; cp -r derivations/. {dir}"));
    }
}

fn bisect(s: &Space, more: &str) -> Drv {
    s.drv(format!("bisect app --good old --bad new --json {more}"))
}

/// Returns the kind and the subject of each cause that was found.
fn causes(found: &Value) -> Vec<String> {
    let all = [&found["cause"]].into_iter().chain(found["together_with"].as_array().unwrap());
    all.map(|cause| {
        format!("{} {}", cause["kind"].as_str().unwrap(), cause["what"].as_str().unwrap()).trim().to_owned()
    })
    .collect()
}
