//! Lines and marks over two axes, as SVG.

use itertools::Itertools;
use maud::{Markup, html};

use super::colours::{ColourMap, GREY};
use super::page::{Figure, svg};
use super::scale::Scale;
use crate::Result;
use crate::base::text::shortened;

const WIDTH: f64 = 520.0;
/// The plot's left, top, right and bottom.
const FRAME: [f64; 4] = [66.0, 30.0, 506.0, 290.0];
/// A longer line is thinned to the means of its runs of points.
const MAX_POINTS: usize = 400;
const LETTER: f64 = 6.6;
/// In the widest of the usual fonts.
const DIGIT: f64 = 7.7;

pub struct Axis {
    pub title: String,
    pub is_log: bool,
    /// In place of the round values.
    pub ticks: Vec<f64>,
}

impl Axis {
    pub fn linear(title: impl Into<String>) -> Axis {
        Axis { title: title.into(), is_log: false, ticks: vec![] }
    }

    pub fn log(title: impl Into<String>) -> Axis {
        Axis { is_log: true, ..Axis::linear(title) }
    }
}

pub struct Line {
    /// For the legend, unless it is empty.
    pub label: String,
    pub colour: String,
    pub is_dashed: bool,
    pub points: Vec<[f64; 2]>,
}

impl Line {
    pub fn new(label: impl Into<String>, colour: String, points: impl IntoIterator<Item = [f64; 2]>) -> Line {
        Line { label: label.into(), colour, is_dashed: false, points: points.into_iter().collect() }
    }

    /// Something to compare with.
    pub fn reference(label: &str, points: impl IntoIterator<Item = [f64; 2]>) -> Line {
        Line { is_dashed: true, ..Line::new(label, GREY.into(), points) }
    }
}

pub struct Mark {
    pub at: [f64; 2],
    /// Of a bar, above and below.
    pub spread: f64,
    pub colour: String,
    pub is_ringed: bool,
    pub tooltip: String,
}

pub struct Chart {
    pub title: String,
    pub axes: [Axis; 2],
    pub lines: Vec<Line>,
    pub marks: Vec<Mark>,
    /// Labels and colours for the legend, besides the lines'.
    pub keys: Vec<(String, String)>,
    /// What the marks' colours stand for.
    pub bar: Option<(String, ColourMap)>,
    /// Values along y that the axis must span, or else it spans them all. Lines are cut off at its ends.
    pub span: Vec<f64>,
}

fn tenths(value: f64) -> f64 {
    (10.0 * value).round() / 10.0
}

fn label_width(label: &str) -> f64 {
    DIGIT * label.len() as f64
}

/// The middle of a label along x, which moves in from its tick if it would leave the picture.
fn label_middle(tick: f64, label: &str) -> f64 {
    tenths(tick.min(WIDTH - label_width(label) / 2.0))
}

impl Chart {
    pub fn new(title: impl Into<String>, x: Axis, y: Axis) -> Chart {
        Chart { title: title.into(), axes: [x, y], lines: vec![], marks: vec![], keys: vec![], bar: None, span: vec![] }
    }

    pub fn figure(&self, name: impl Into<String>) -> Result<Figure> {
        let [margin, top, right, bottom] = FRAME;
        let lines = self.lines.iter().map(|line| thinned(&line.points)).collect_vec();
        let points = lines.iter().flatten().chain(self.marks.iter().map(|mark| &mark.at));
        let bars = self.marks.iter().flat_map(|mark| [mark.at[1] - mark.spread, mark.at[1] + mark.spread]);
        let heights =
            if self.span.is_empty() { points.clone().map(|at| at[1]).chain(bars).collect() } else { self.span.clone() };
        let scales = [
            Scale::over(points.map(|at| at[0]), self.axes[0].is_log, 0.04),
            Scale::over(heights, self.axes[1].is_log, 0.06),
        ];
        let ticks = |axis: usize| match &self.axes[axis].ticks[..] {
            [] => scales[axis].ticks(6 - axis),
            given => given.iter().map(|&value| (value, value.to_string())).collect(),
        };
        // Values that lie close together have long labels.
        let widest = |axis: usize| ticks(axis).iter().map(|(_, label)| label_width(label)).fold(0.0, f64::max);
        let left = margin.max((22.0 + widest(1)).round());
        let labelled = ((widest(0) + DIGIT) * ticks(0).len() as f64 / (right - left)).ceil().max(1.0) as usize;
        let place = |[x, y]: [f64; 2]| {
            // A line leaves through the top on its way to infinity.
            let shares = [scales[0].share(x), if y == f64::INFINITY { 9.0 } else { scales[1].share(y) }];
            shares.iter().all(|share| share.is_finite()).then(|| {
                [
                    tenths(left + shares[0] * (right - left)),
                    tenths(bottom - shares[1].clamp(-9.0, 9.0) * (bottom - top)),
                ]
            })
        };
        let (legend, end) = self.legend(bottom + 58.0)?;
        let content = html! {
            text x=(margin) y="18" font-size="13" font-weight="bold" { (shortened(&self.title, 60)) }
            @for (index, (value, label)) in ticks(0).into_iter().enumerate() {
                @let x = tenths(left + scales[0].share(value) * (right - left));
                line x1=(x) x2=(x) y1=(top) y2=(bottom) stroke="#ececec" {}
                @if index % labelled == 0 || !self.axes[0].ticks.is_empty() {
                    text x=(label_middle(x, &label)) y=(bottom + 16.0) text-anchor="middle" { (label) }
                }
            }
            @for (value, label) in ticks(1) {
                @let y = tenths(bottom - scales[1].share(value) * (bottom - top));
                line x1=(left) x2=(right) y1=(y) y2=(y) stroke="#ececec" {}
                text x=(left - 6.0) y=(y + 4.0) text-anchor="end" { (label) }
            }
            rect x=(left) y=(top) width=(right - left) height=(bottom - top) fill="none" stroke=(GREY) {}
            text x=((left + right) / 2.0) y=(bottom + 35.0) text-anchor="middle" { (shortened(&self.axes[0].title, 66)) }
            text transform={ "translate(13," ((top + bottom) / 2.0) ") rotate(-90)" } text-anchor="middle" { (self.axes[1].title) }
            // An inner picture cuts off what leaves it.
            svg x=(left) y=(top) width=(right - left) height=(bottom - top)
                viewBox={ (left) " " (top) " " (right - left) " " (bottom - top) } {
                @for (line, points) in self.lines.iter().zip(&lines) {
                    @let placed = points.iter().filter_map(|&at| place(at)).collect_vec();
                    g.line {
                        title { (line.label) }
                        polyline points=(placed.iter().map(|[x, y]| format!("{x},{y}")).join(" ")) fill="none"
                            stroke=(line.colour) stroke-width="1.6" stroke-dasharray=[line.is_dashed.then_some("5 4")] {}
                        @for [x, y] in placed.iter().filter(|_| placed.len() == 1 || placed.len() <= 24 && !line.is_dashed) {
                            circle cx=(x) cy=(y) r="2.4" fill=(line.colour) {}
                        }
                    }
                }
                @for (mark, [x, y]) in self.marks.iter().filter_map(|mark| Some((mark, place(mark.at)?))) {
                    @if mark.spread > 0.0 {
                        @let [low, high] = [-1.0, 1.0].map(|way| place([mark.at[0], mark.at[1] + way * mark.spread]).map_or(bottom, |at| at[1]));
                        path d={ "M" (x - 3.0) " " (low) "h6m-3 0V" (high) "m-3 0h6" } fill="none" stroke=(mark.colour) {}
                    }
                    circle.mark cx=(x) cy=(y) r=(if self.marks.len() > 50 { 3.2 } else { 4.5 }) fill=(mark.colour)
                        fill-opacity="0.85" stroke=[mark.is_ringed.then_some("black")] { title { (mark.tooltip) } }
                }
            }
            (legend)
        };
        Ok(Figure::new(name, svg([WIDTH, end], &self.title, content)))
    }

    /// Flows from `top` down, and gives where it ends.
    fn legend(&self, top: f64) -> Result<(Markup, f64)> {
        let [left, _, right, _] = FRAME;
        let lines = self.lines.iter().map(|line| (&line.label, &line.colour, Some(line.is_dashed)));
        let keys = self.keys.iter().map(|(label, colour)| (label, colour, None)).chain(lines);
        let (mut x, mut y, mut entries) = (left, top, vec![]);
        for (label, colour, dashes) in keys.filter(|(label, ..)| !label.is_empty()) {
            let label = shortened(label, 62);
            let width = (38.0 + LETTER * label.chars().count() as f64).round();
            if x > left && x + width > WIDTH {
                (x, y) = (left, y + 17.0);
            }
            entries.push(html! {
                @match dashes {
                    Some(is_dashed) => line x1=(x) x2=(x + 18.0) y1=(y - 4.0) y2=(y - 4.0) stroke=(colour) stroke-width="2"
                        stroke-dasharray=[is_dashed.then_some("5 4")] {},
                    None => circle cx=(x + 12.0) cy=(y - 4.0) r="4.5" fill=(colour) {},
                }
                text x=(x + 23.0) y=(y) { (label) }
            });
            x += width;
        }
        if let Some((title, colours)) = &self.bar {
            entries.push(html! { text x=(left + 130.0) y=(y) text-anchor="end" { (shortened(title, 28)) } (colours.bar(left + 140.0, y - 9.0, right - left - 160.0)?) });
            y += 17.0;
        }
        let end = if entries.is_empty() { top - 14.0 } else { y + 9.0 };
        Ok((html! { @for entry in entries { (entry) } }, end))
    }
}

fn thinned(points: &[[f64; 2]]) -> Vec<[f64; 2]> {
    let mean = |run: &[[f64; 2]]| [0, 1].map(|axis| run.iter().map(|at| at[axis]).sum::<f64>() / run.len() as f64);
    points.chunks(points.len().div_ceil(MAX_POINTS).max(1)).map(mean).collect()
}

#[test]
fn long_labels_stay_in_the_picture() {
    let attribute = |text: &str| text.split('"').nth(1).unwrap().parse::<f64>().unwrap();
    for step in 1..200 {
        let ends = [0.02671, 0.02671 + 1e-3 * 0.93f64.powi(step)];
        let mut chart = Chart::new("", Axis::log(""), Axis::log(""));
        chart.lines.push(Line::reference("", ends.map(|end| [end, end])));
        let picture = chart.figure("").unwrap().svg.into_string();
        let texts = picture.split("<text x=").skip(1).map(|text| text.split_once("</").unwrap().0);
        for (tag, label) in texts.map(|text| text.split_once('>').unwrap()) {
            let share = if tag.contains("middle") { 0.5 } else { f64::from(tag.contains("end")) };
            let start = attribute(tag) - share * label_width(label);
            assert!(start >= 0.0 && start + label_width(label) <= WIDTH + 0.1, "{label} at {start}");
        }
    }
}
