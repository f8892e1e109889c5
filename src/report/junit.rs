//! The results of tests as JUnit XML, which CI systems display.

use std::fmt::Write;
use std::fs::File;

use crate::realise::{TestResult, Verdict};
use crate::text::Tail;
use crate::text::markup::Html;

/// A failure holds this much of the end of its log.
const MAX_LOG_BYTES: u64 = 64 << 10;

pub fn junit(results: &[TestResult]) -> String {
    let count = |wanted: fn(&Verdict) -> bool| results.iter().filter(|result| wanted(&result.verdict)).count();
    let mut xml = format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n\
         <testsuite name=\"drv\" tests=\"{}\" failures=\"{}\" errors=\"0\" skipped=\"{}\" time=\"{:.3}\">\n",
        results.len(),
        count(|verdict| matches!(verdict, Verdict::Failed { .. })),
        count(|verdict| matches!(verdict, Verdict::Skipped { .. })),
        results.iter().map(|result| result.took).sum::<std::time::Duration>().as_secs_f64(),
    );
    for TestResult { name, subject, verdict, took } in results {
        let body = match verdict {
            Verdict::Passed => String::new(),
            Verdict::Cached => "<system-out>The test has passed before with the same inputs.</system-out>".into(),
            Verdict::Skipped { reason } => format!("<skipped message=\"{}\"/>", Html(reason)),
            Verdict::Failed { reason, log } => {
                // A test that printed nothing has no log.
                let tail = log.as_ref().and_then(|log| Tail::read(File::open(log).ok()?, MAX_LOG_BYTES).ok());
                let text = tail.map(|tail| tail.lines.join("\n")).unwrap_or_default();
                format!("<failure message=\"{}\">{}</failure>", Html(reason), Html(&text))
            }
        };
        let seconds = took.as_secs_f64();
        _ = writeln!(
            xml,
            "<testcase name=\"{}\" classname=\"{}\" time=\"{seconds:.3}\">{body}</testcase>",
            Html(name),
            Html(subject)
        );
    }
    // XML forbids these two characters, even as references.
    xml.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}") + "</testsuite>\n</testsuites>\n"
}
