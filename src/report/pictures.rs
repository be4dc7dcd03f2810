//! Truth, prediction and error side by side, and their power spectra.

use itertools::Itertools;
use maud::{Markup, html};
use ndarray::{Array2, Axis as Dimension, concatenate};

use super::chart::{Axis, Chart, Line};
use super::colours::{ColourMap, GREY, category};
use super::page::{Figure, Page, svg};
use super::scale::Scale;
use crate::study::evaluate::Evaluation;
use crate::study::showcase::{Cut, Showcase, showcase};
use crate::text::{count, shortened};
use crate::{Error, Result};

/// Of a panel, and between two.
const SIDE: f64 = 220.0;
const GAP: f64 = 14.0;
const LEFT: f64 = 46.0;
/// In all of a system's animations. Beyond it, they leave out frames.
const MAX_PIXELS: usize = 12 << 20;

/// A truth and its prediction, with the names of the axes across and up.
struct Row {
    pair: [Array2<f32>; 2],
    label: String,
    axes: [String; 2],
    /// Height over width.
    aspect: f64,
}

pub fn rollout(page: &mut Page, evaluation: &Evaluation) -> Result<()> {
    let (Showcase { window, cuts, pictures, spectra, rollouts }, names) =
        (showcase(evaluation)?, evaluation.field_names());
    let (set, frames) = (evaluation.view.set, pictures[0].len());
    let (axes, data) = (&set.description().axes, &set.files[window.trajectory.file]);
    page.paragraph(&format!(
        "Trajectory {}, predicted for {} from its first {}.{} Each colour scale holds for all frames; grey is not finite.",
        data.number(window.trajectory.index),
        count(frames, "frame"),
        evaluation.predictor.context,
        if axes.len() == 3 { " The slices go through the middle of the grid." } else { "" },
    ));
    let pixels: usize = pictures.iter().flatten().flatten().map(|[truth, _]| 3 * truth.len()).sum();
    let row = |cut: &Cut, pair: [Array2<f32>; 2], label: String| Row {
        axes: [axes[cut.across].name.clone(), cut.up.map_or("time".into(), |up| axes[up].name.clone())],
        aspect: cut.up.map_or(1.0, |up| axes[up].len as f64 / axes[cut.across].len as f64),
        pair,
        label,
    };
    let mut figures = vec![];
    for (name, pictures) in names.iter().zip(&pictures) {
        let (colours, file) = (colour_maps(pictures.iter().flatten()), format!("rollout-{name}"));
        let at = |frame: usize| {
            cuts.iter()
                .zip(&pictures[frame])
                .map(|(cut, pair)| row(cut, pair.clone(), format!("t+{}", frame + 1)))
                .collect_vec()
        };
        if axes.len() == 1 {
            let [truth, guess] = [0, 1].map(|which| {
                let lines = pictures.iter().map(|frame| frame[0][which].view()).collect_vec();
                concatenate(Dimension(0), &lines).map_err(|fault| Error::Invalid(fault.to_string()))
            });
            figures.push(Figure::new(
                file,
                plate(name, &[vec![row(&cuts[0], [truth?, guess?], String::new())]], colours)?,
            ));
            continue;
        }
        let stills = if cuts.len() == 1 { vec![0, (frames - 1) / 2, frames - 1] } else { vec![frames - 1] };
        let moving = (0..frames).rev().step_by(pixels.div_ceil(MAX_PIXELS)).rev().map(at).collect_vec();
        let animation = html! {
            (plate(name, &moving, colours)?)
            div.controls {
                button type="button" { "Play" }
                input type="range" max=(moving.len() - 1) value=(moving.len() - 1) aria-label="frame";
            }
        };
        let svg = plate(name, &[stills.into_iter().dedup().flat_map(at).collect()], colours)?;
        figures.push(Figure { name: file, svg, animation: Some(animation) });
    }
    page.figures(figures);
    page.section("Power spectra", |page| {
        page.paragraph(&format!(
            "The variance in each shell of wavenumbers at t+{frames}, as the mean of {}. Between walls, fields are tapered first.",
            count(rollouts, "rollout")
        ));
        let figure = |(name, spectra): (&String, &[Vec<f64>; 3])| {
            let mut chart = Chart::new(name, Axis::log("waves across the longest axis"), Axis::log("power"));
            let [truth, guess, error] = spectra.each_ref().map(|power| (1..).zip(power).map(|(waves, power)| [f64::from(waves), *power]));
            let guess = Line { is_dashed: true, ..Line::new("prediction", category(1), guess) };
            chart.lines = vec![Line::new("error", GREY.into(), error), Line::new("truth", category(0), truth), guess];
            chart.figure(format!("spectrum-{name}"))
        };
        names.iter().zip(&spectra).filter(|(_, all)| all.iter().flatten().any(|&power| power > 0.0)).map(figure).try_collect().map(|figures: Vec<_>| page.figures(figures))
    });
    Ok(())
}

/// For the values, and for the errors. An error beyond the truth's whole range says no more than that range does.
fn colour_maps<'a>(pairs: impl Iterator<Item = &'a [Array2<f32>; 2]> + Clone) -> [ColourMap; 2] {
    let (low, high) = pairs.clone().flat_map(|[truth, _]| truth).minmax().into_option().unwrap_or((&0.0, &0.0));
    let errors = pairs.flat_map(|[truth, guess]| guess - truth).filter(|error| error.is_finite());
    let largest = errors.fold(0.0, |most, error| error.abs().max(most));
    let largest = if high > low { largest.min(high - low) } else { largest };
    [([*low, *high], false), ([-largest, largest], true)]
        .map(|(ends, is_diverging)| ColourMap { scale: Scale::over(ends.map(f64::from), false, 0.0), is_diverging })
}

/// Rows of three panels over their colour bars. Of several `frames`, the last one shows.
fn plate(name: &str, frames: &[Vec<Row>], [values, errors]: [ColourMap; 2]) -> Result<Markup> {
    let column = |index: usize| LEFT + index as f64 * (SIDE + GAP);
    let (mut layers, mut bottom) = (vec![], 0.0);
    for rows in frames {
        let mut drawn = vec![];
        bottom = 42.0;
        for Row { pair: [truth, guess], label, axes: [across, up], aspect } in rows {
            let aspect = aspect.clamp(0.125, 8.0);
            let (width, height) = ((SIDE / aspect.max(1.0)).round(), (SIDE * aspect.min(1.0)).round());
            let rectangle = |index| [column(index) + (SIDE - width) / 2.0, bottom, width, height];
            drawn.push(html! {
                (values.image(truth.view(), rectangle(0))?)
                (values.image(guess.view(), rectangle(1))?)
                (errors.image((guess - truth).view(), rectangle(2))?)
                @let [x, y, ..] = rectangle(2);
                rect x=(x) y=(y) width=(width) height=(height) fill="none" stroke="#ddd" {}
                text x="0" y=(bottom + 11.0) font-weight="bold" { (label) }
                text transform={ "translate(" (rectangle(0)[0] - 6.0) "," (bottom + height) ") rotate(-90)" } { (shortened(up, 12)) " →" }
                text x=(rectangle(0)[0]) y=(bottom + height + 13.0) { (shortened(across, 12)) " →" }
            });
            bottom += height + 22.0;
        }
        layers.push(drawn);
    }
    let content = html! {
        text x=(LEFT) y="16" font-size="13" font-weight="bold" { (shortened(name, 90)) }
        @for (index, title) in ["truth", "prediction", "prediction − truth"].iter().enumerate() {
            text x=(column(index) + SIDE / 2.0) y="35" text-anchor="middle" { (title) }
        }
        @for (index, layer) in layers.iter().enumerate() {
            g.frame display=[(index + 1 < layers.len()).then_some("none")] { @for row in layer { (row) } }
        }
        (values.bar(column(0), bottom, 2.0 * SIDE + GAP)?)
        (errors.bar(column(2), bottom, SIDE)?)
    };
    Ok(svg([column(3) + 10.0, bottom + 32.0], &format!("{name}: truth, prediction and error"), content))
}
