//! `drv run`, `drv shell` and `drv shell --build`.

mod build_shell;
mod run;
mod terminal;

use terminal::CTRL_Z;
pub use terminal::{CTRL_C, Terminal};

use crate::sandbox::{is_running, long_nap};
use crate::support::wait_until;

/// What a person expects of any interactive shell. The sums keep an answer apart from the echo of its question.
fn try_out_shell(terminal: &mut Terminal, prompt: &str) {
    let nap = long_nap();
    terminal.expect(prompt).send(&format!("sleep {nap}\n"));
    wait_until(|| is_running(&nap));
    terminal.send(CTRL_Z).expect("Stopped").expect(prompt).send("kill -9 %1; wait\n").expect(prompt);

    let nap = long_nap();
    terminal.send(&format!("sleep {nap}\n"));
    wait_until(|| is_running(&nap));
    terminal.send(CTRL_C).expect(prompt).send("echo status $?\n").expect("status 130");

    terminal.send("sh -c 'trap \"stty size; exit\" WINCH; echo $((6 * 7))nd; while :; do sleep 0.05; done'\n");
    terminal.expect("42nd").resize(50, 132).expect("50 132").expect(prompt);
    assert_eq!(terminal.send("exit 7\n").wait().code(), Some(7));
}
