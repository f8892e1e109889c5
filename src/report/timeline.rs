//! When each step ran, packed into as few lanes as ran at once, with the critical path on top.

use std::fmt::{self, Formatter};
use std::ops::Range;
use std::time::Duration;

use super::page::{Page, brief, percent};

const LEGEND: &str = "<p class=\"legend\"><span class=\"built\">build</span>\
    <span class=\"prepared\">download, unpack, merge</span><span class=\"cached\">from a cache</span>\
    <span class=\"failed\">failed</span><span class=\"idle\">no work</span>\
    <span class=\"idle critical\">critical path</span></p>";
/// This many of the longest steps of the critical path are named below the timeline.
const MAX_NAMED: usize = 8;

pub fn write(page: &Page, f: &mut Formatter) -> fmt::Result {
    let results = &page.run.results;
    let total = page.run.elapsed;
    let mut spans: Vec<_> =
        results.iter().zip(0..).filter_map(|(result, index)| Some((result.span.as_ref()?, index))).collect();
    spans.sort_by_key(|(span, _)| span.start);
    write!(f, "<section id=\"timeline\"><h2>Timeline</h2>{LEGEND}")?;
    if spans.is_empty() {
        return writeln!(f, "<p class=\"aside\">No step had to run.</p></section>");
    }
    let mut lanes: Vec<Vec<(&Range<Duration>, usize)>> = vec![Vec::new()];
    for (span, index) in spans {
        let is_free = |lane: &Vec<(&Range<_>, _)>| lane.last().is_none_or(|(last, _)| last.end <= span.start);
        match if page.critical[index] { lanes.first_mut() } else { lanes[1..].iter_mut().find(|lane| is_free(lane)) } {
            Some(lane) => lane.push((span, index)),
            None => lanes.push(vec![(span, index)]),
        }
    }

    write!(f, "<div class=\"timeline\">")?;
    for tick in ticks(total) {
        let label = humantime::format_duration(tick);
        write!(f, "<i style=\"left:{}\">{label}</i>", percent(tick.as_secs_f64(), total.as_secs_f64()))?;
    }
    for lane in lanes {
        write!(f, "<div class=\"lane\">")?;
        for (span, index) in lane {
            let class = page.class(index);
            let tip = page.tip(index);
            let place = place(span, total);
            // A few letters of a name would be only noise.
            let label =
                if results[index].duration() * 30 > total { page.name(index).to_string() } else { String::new() };
            write!(f, "<a href=\"#s{index}\" class=\"{class}\" title=\"{tip}\" style=\"{place}\">{label}</a>")?;
        }
        writeln!(f, "</div>")?;
    }

    let mut longest = page.path.clone();
    longest.sort_by_key(|&index| std::cmp::Reverse(results[index].duration()));
    write!(f, "</div><p class=\"longest\"><span class=\"aside\">Longest on the critical path</span>")?;
    for &index in longest.iter().take(MAX_NAMED) {
        write!(f, "<span>{} {}</span>", page.link(index), brief(results[index].duration()))?;
    }
    writeln!(f, "</p></section>")
}

/// Returns a bar's position, as a style.
pub fn place(span: &Range<Duration>, total: Duration) -> String {
    let [start, end, total] = [span.start, span.end, total].map(|time| time.as_secs_f64());
    format!("left:{};width:{}", percent(start, total), percent(end - start, total))
}

/// Returns up to ten round times, short of the right edge so that their labels fit.
fn ticks(total: Duration) -> impl Iterator<Item = Duration> {
    let millis = [1, 2, 5, 10, 20, 50, 100, 200, 500].map(Duration::from_millis);
    let clock = [1, 60].into_iter().flat_map(|unit| [1, 2, 5, 10, 15, 30].map(|n| Duration::from_secs(n * unit)));
    let mut steps = millis.into_iter().chain(clock).chain((0..20).map(|power| Duration::from_secs(3600 << power)));
    let step = steps.find(|&step| step * 10 >= total).unwrap_or(total);
    (0..10).map(move |nth| step * nth).take_while(move |&tick| tick <= total.mul_f64(0.95))
}
