//! The graph, in SVG: boxes with names while they can be read, and dots beyond that.

use std::fmt::{self, Formatter, Write};

use super::layout::{self, Layout};
use super::page::Page;
use crate::text::markup::Html;
use crate::text::{clipped, counted};

const MAX_BOXES: usize = 160;
const MAX_DOTS: usize = 5000;
/// The page and a letter in a box are this many pixels wide.
const WIDTH: f64 = 1300.0;
const LETTER: f64 = 6.7;
const MAX_LABEL: usize = 28;

struct Drawing {
    layout: Layout,
    /// Each column has its left edge and its width.
    columns: Vec<(f64, f64)>,
    row: f64,
}

pub fn write(page: &Page, f: &mut Formatter) -> fmt::Result {
    let vertices = &page.run.outline.vertices;
    let is_shown = |index: usize| !vertices[index].internal || page.run.results[index].error.is_some();
    let shown: Vec<_> = (0..vertices.len()).filter(|&index| is_shown(index)).collect();
    write!(f, "<section id=\"graph\"><h2>Graph</h2>")?;
    if shown.len() > MAX_DOTS {
        let steps = counted(shown.len(), "step");
        return writeln!(
            f,
            "<p class=\"aside\">{steps} are too many to draw; <code>drv graph</code> shows a part.</p></section>"
        );
    }
    let edges = page.run.outline.edges(is_shown);
    let renumbered = |&index: &usize| edges[index].iter().filter_map(|input| shown.binary_search(input).ok()).collect();
    let mut inputs: Vec<_> = shown.iter().map(renumbered).collect();
    layout::reduce(&mut inputs);
    let boxed = shown.len() <= MAX_BOXES;
    let labels: Vec<_> = shown.iter().map(|&index| clipped(&vertices[index].name, MAX_LABEL)).collect();
    let drawing = Drawing::new(&inputs, boxed.then_some(&labels));

    let (width, height) = drawing.size();
    write!(
        f,
        "<p class=\"aside\">Inputs lie to the left. Edges that a longer way implies are left out.</p><div class=\"graph\">\
         <svg class=\"{}\" viewBox=\"-2 0 {width:.0} {height:.0}\" style=\"max-width:{width:.0}px;min-width:{:.0}px\">",
        if boxed { "boxes" } else { "dots" },
        width * 0.7,
    )?;
    // Each vertex holds a copy of its edges, which shows while the pointer is on it.
    let mut plain = String::new();
    let mut critical = String::new();
    let mut own = vec![String::new(); shown.len()];
    let on_path: Vec<_> = page.path.iter().filter_map(|index| shown.binary_search(index).ok()).collect();
    for edge in &drawing.layout.edges {
        let curve = drawing.curve(edge);
        let ends = [edge[0], edge[edge.len() - 1]];
        let is_critical = on_path.binary_search(&ends[0]).is_ok_and(|nth| on_path.get(nth + 1) == Some(&ends[1]));
        if is_critical { &mut critical } else { &mut plain }.push_str(&curve);
        for end in ends {
            own[end].push_str(&curve);
        }
    }
    writeln!(f, "<path d=\"{plain}\"/><path class=\"critical\" d=\"{critical}\"/>")?;
    for (point, &index) in shown.iter().enumerate() {
        let (left, width) = drawing.column(point);
        let y = drawing.y(point);
        let tall = if boxed { 22.0 } else { 8.0 };
        write!(f, "<a href=\"#s{index}\" class=\"{}\"><title>{}</title>", page.class(index), page.tip(index))?;
        write!(f, "<path d=\"{}\"/>", own[point])?;
        write!(
            f,
            "<rect x=\"{left:.0}\" y=\"{:.0}\" width=\"{width:.0}\" height=\"{tall}\" rx=\"4\"/>",
            y - tall / 2.0
        )?;
        if boxed {
            write!(f, "<text x=\"{:.0}\" y=\"{:.0}\">{}</text>", left + width / 2.0, y + 4.0, Html(&labels[point]))?;
        }
        writeln!(f, "</a>")?;
    }
    writeln!(f, "</svg></div></section>")
}

impl Drawing {
    fn new(inputs: &[Vec<usize>], labels: Option<&Vec<String>>) -> Self {
        let layout = layout::arrange(inputs, if labels.is_some() { 40 } else { 60 }, labels.is_some());
        let mut widths = vec![8.0_f64; layout.points.iter().map(|point| point.0 + 1).max().unwrap_or(0)];
        for (label, &(column, _)) in labels.into_iter().flatten().zip(&layout.points) {
            widths[column] = widths[column].max(console::measure_text_width(label) as f64 * LETTER + 14.0);
        }
        let spare = (WIDTH - widths.iter().sum::<f64>()) / widths.len() as f64;
        let gap = spare.clamp(if labels.is_some() { 28.0 } else { 6.0 }, 70.0);
        let mut next = 0.0;
        let columns = widths.into_iter().map(|width| {
            next += width + gap;
            (next - width - gap, width)
        });
        Self { columns: columns.collect(), row: if labels.is_some() { 30.0 } else { 11.0 }, layout }
    }

    fn column(&self, point: usize) -> (f64, f64) {
        self.columns[self.layout.points[point].0]
    }

    fn y(&self, point: usize) -> f64 {
        (self.layout.points[point].1 + 0.5) * self.row
    }

    fn size(&self) -> (f64, f64) {
        let bottom = (0..self.layout.points.len()).map(|point| self.y(point)).fold(0.0, f64::max);
        (self.columns.last().map_or(0.0, |(left, width)| left + width) + 4.0, bottom + self.row / 2.0)
    }

    fn curve(&self, edge: &[usize]) -> String {
        let right = |point| self.column(point).0 + self.column(point).1;
        let mut curve = format!("M{:.0} {:.0}", right(edge[0]), self.y(edge[0]));
        for (nth, link) in edge.windows(2).enumerate() {
            let from = self.y(link[0]);
            let to = self.y(link[1]);
            let x = self.column(link[1]).0;
            if nth > 0 {
                _ = write!(curve, "H{:.0}", right(link[0]));
            }
            let middle = right(link[0]).midpoint(x);
            _ = write!(curve, "C{middle:.0} {from:.0} {middle:.0} {to:.0} {x:.0} {to:.0}");
        }
        curve
    }
}
