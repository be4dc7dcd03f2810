//! The report on a sweep: its table, its trade-offs, and a closer look at its best run.

use std::path::Path;

use itertools::Itertools;

use super::chart::{Axis, Chart, Line, Mark};
use super::colours::{GREY, category};
use super::model::{horizon_chart, without_blow_ups};
use super::page::Page;
use crate::Result;
use crate::backend::Device;
use crate::data::corpus::Set;
use crate::model::Model;
use crate::sweep::record::{Outcome, RUNS, Status};
use crate::sweep::table::{Row, Spread, Table};
use crate::text::count;
use crate::train::Curves;

/// The best so many points have a colour and curves of their own.
const MAX_NAMED: usize = 12;

/// A point that has a finished run.
struct Scored<'a> {
    row: &'a Row,
    label: String,
    error: Spread,
    colour: Option<String>,
}

fn has_diverged(row: &Row) -> bool {
    row.runs.iter().any(|run| run.status == Status::Diverged)
}

fn label(row: &Row) -> String {
    if has_diverged(row) { format!("{} ({})", row.label(), row.statuses()) } else { row.label() }
}

pub fn of_sweep(table: &Table, out: &Path, device: &Device, sets: &[Set]) -> Page {
    let specs = table.runs().map(|(_, run)| &run.spec).filter(|spec| !spec.is_empty()).unique().collect_vec();
    let mut page = Page::new(format!(
        "Sweep of {}",
        if let [spec] = specs[..] { spec.clone() } else { count(specs.len(), "spec") }
    ));
    page.chapter("Results");
    page.paragraph(
        "Errors are those of each run's best model on the same frames: the mean over seeds ± their standard deviation.",
    );
    let (titles, rows) = table.shown();
    page.table(&titles, rows);
    table.faults().iter().for_each(|fault| page.warning(fault));
    let scored = |row| Some(Scored { row, label: label(row), error: Row::nrmse(row, 1)?, colour: None });
    let mut points = table.points.iter().filter_map(scored).collect_vec();
    let named = (0..points.len()).sorted_by(|&a, &b| points[a].error.mean.total_cmp(&points[b].error.mean));
    named
        .take(MAX_NAMED)
        .sorted()
        .enumerate()
        .for_each(|(colour, point)| points[point].colour = Some(category(colour)));
    if points.is_empty() {
        return page;
    }
    page.section("Error against size and time", |page| trade_offs(page, &points));
    page.section("Learning and rollouts", |page| curves(page, table, &points, out));
    let validation = |outcome: &Outcome| outcome.valid_nrmse.or(outcome.score("nrmse", 1));
    let finished = table.runs().filter_map(|(row, run)| Some((validation(run.outcome.as_ref()?)?, row, run)));
    if let Some((_, row, run)) = finished.min_by(|a, b| a.0.total_cmp(&b.0)) {
        page.paragraph(&format!(
            "The rest is about the run with the lowest validation error: {}, seed {}.",
            row.label(),
            run.seed
        ));
        let model = Model::load(&out.join(RUNS).join(&run.folder));
        if let Err(fault) = model.and_then(|model| page.systems(device, &model, sets, &[])) {
            page.warning(&format!("It cannot be shown: {fault}"));
        }
    }
    page
}

/// Those that no other beats in both cost and error, the cheapest first.
fn pareto_front(points: impl Iterator<Item = [f64; 2]>) -> Vec<[f64; 2]> {
    let by_cost = points.sorted_by(|a, b| a[0].total_cmp(&b[0]).then(a[1].total_cmp(&b[1])));
    by_cost.coalesce(|cheaper, next| if next[1] < cheaper[1] { Err((cheaper, next)) } else { Ok(cheaper) }).collect()
}

fn trade_offs(page: &mut Page, points: &[Scored]) -> Result<()> {
    page.paragraph("A ringed point is on the Pareto front: no other is both cheaper and better, and none of its seeds diverged. Bars are standard deviations over seeds.");
    type Cost = fn(&Row) -> Option<f64>;
    let costs: [(&str, &str, Cost); 4] = [
        ("theta", "values of θ", |row| Some(row.runs[0].sizes?.theta as f64)),
        ("learned", "learned weights", |row| Some(row.runs[0].sizes?.learned as f64)),
        ("training-time", "seconds of training", |row| Some(row.spread(|own| Some(own.seconds))?.mean)),
        ("prediction-time", "milliseconds to predict a frame", |row| {
            Some(row.spread(|own| Some(own.milliseconds_per_frame))?.mean)
        }),
    ];
    let mut figures = vec![];
    for (name, title, cost) in costs {
        let placed = points
            .iter()
            .filter_map(|point| Some((point, [cost(point.row).filter(|&cost| cost > 0.0)?, point.error.mean])))
            .collect_vec();
        let (front, mut chart) = (
            pareto_front(placed.iter().filter(|(point, _)| !has_diverged(point.row)).map(|(_, at)| *at)),
            Chart::new(format!("Error against {title}"), Axis::log(title), Axis::log("NRMSE at t+1")),
        );
        for &(point, at) in &placed {
            let (tooltip, colour) =
                (format!("{}: {:.3e}", point.label, at[1]), point.colour.clone().unwrap_or(GREY.into()));
            chart.marks.push(Mark {
                at,
                spread: point.error.deviation.unwrap_or(0.0),
                colour,
                is_ringed: front.contains(&at),
                tooltip,
            });
            chart.keys.extend(point.colour.clone().map(|colour| (point.label.clone(), colour)));
        }
        chart.keys.extend((points.len() > MAX_NAMED).then(|| ("others".into(), GREY.into())));
        chart.lines.push(Line::reference("Pareto front", front));
        figures.extend((!placed.is_empty()).then(|| chart.figure(format!("error-{name}"))).transpose()?);
    }
    page.figures(figures);
    Ok(())
}

fn curves(page: &mut Page, table: &Table, points: &[Scored], out: &Path) -> Result<()> {
    let horizons = table.horizons();
    let (mut learning, mut rollouts) = (
        Chart::new("Learning curves, one for each seed", Axis::linear("step"), Axis::log("validation NRMSE at t+1")),
        horizon_chart(horizons.iter().copied()),
    );
    let curve = |row: &Row, metric: &str| {
        let at = |&ahead: &usize| Some([ahead as f64, row.spread(|outcome| outcome.score(metric, ahead))?.mean]);
        horizons.iter().filter_map(at).collect_vec()
    };
    for (Scored { row, label, .. }, colour) in points.iter().filter_map(|point| Some((point, point.colour.as_ref()?))) {
        for (index, run) in row.runs.iter().enumerate() {
            let validation = Curves::read(&out.join(RUNS).join(&run.folder)).validation;
            learning.lines.push(Line::new(if index == 0 { label } else { "" }, colour.clone(), validation));
        }
        rollouts.lines.push(Line::new(label, colour.clone(), curve(row, "nrmse")));
    }
    rollouts.lines.push(Line::reference("last frame repeated", curve(points[0].row, "persistence")));
    page.figures([without_blow_ups(learning).figure("learning")?, without_blow_ups(rollouts).figure("horizon")?]);
    Ok(())
}

#[test]
fn the_front_keeps_only_points_that_none_beats() {
    let points = [[4.0, 1.0], [1.0, 6.0], [1.0, 5.0], [2.0, 7.0], [3.0, 2.0], [5.0, 1.0]];
    assert_eq!(pareto_front(points.into_iter()), [[1.0, 5.0], [3.0, 2.0], [4.0, 1.0]]);
}
