//! The report on one model: how it learned, and a chapter for each system that it was scored on.

use std::path::Path;

use itertools::Itertools;

use super::chart::{Axis, Chart, Line};
use super::colours::category;
use super::page::Page;
use super::{diagram, operators, pictures};
use crate::Result;
use crate::backend::Device;
use crate::base::text::{self, count, grouped};
use crate::data::corpus::Set;
use crate::model::Model;
use crate::model::adaptation::DICTIONARY;
use crate::study::endurance::{Endurance, endurance};
use crate::study::evaluate::{Evaluation, HORIZONS, Subset};
use crate::study::matching;
use crate::study::score::{METRICS, Scores, Theta};
use crate::study::shifts::{Shifts, shifts};
use crate::train::Curves;

/// The start of a page, to which `Page::system` adds. `path` is where the model is.
pub fn of_model(model: &Model, path: &Path) -> Page {
    let mut page = Page::new(format!("{} in {}", model.spec.name(), path.display()));
    page.training(model, path);
    page
}

/// Of the best model in a run's folder.
pub fn of_run(device: &Device, folder: &Path, sets: &[Set]) -> Result<Page> {
    let model = Model::load(folder)?;
    let mut page = of_model(&model, folder);
    page.systems(device, &model, sets, &HORIZONS).map(|()| page)
}

pub fn horizon_chart(horizons: impl IntoIterator<Item = usize>) -> Chart {
    let ticks = horizons.into_iter().map(|ahead| ahead as f64).collect_vec();
    let x = Axis { ticks: if ticks.len() <= 8 { ticks } else { vec![] }, ..Axis::log("frames ahead") };
    Chart::new("Error against horizon", x, Axis::log("NRMSE"))
}

/// Keeps a rollout that blows up from flattening all other lines.
pub fn without_blow_ups(mut chart: Chart) -> Chart {
    let heights = chart.lines.iter().flat_map(|line| &line.points).map(|at| at[1]).collect_vec();
    let cap = heights.iter().copied().fold(f64::INFINITY, f64::min).max(1.0) * 10.0;
    chart.span = heights.into_iter().filter(|height| height.is_finite()).map(|height| height.min(cap)).collect();
    chart
}

impl Page {
    fn training(&mut self, model: &Model, path: &Path) {
        let Some(history) = &model.history else { return };
        self.chapter("Training");
        let learned = model.weights.iter().filter(|(key, _)| !key.starts_with(DICTIONARY));
        let learned = learned.map(|(_, tensor)| tensor.values.len()).sum::<usize>();
        let about = [
            ("weights", grouped(learned)),
            ("saved at step", grouped(history.step)),
            ("validation NRMSE", text::score(history.validation)),
            ("seed", history.seed.to_string()),
        ];
        let settings = history.settings.texts().into_iter().filter(|(_, text)| !text.is_empty());
        self.facts(about.map(|(name, value)| (name.into(), value)).into_iter().chain(model.spec.given()));
        self.paragraph(&settings.map(|(key, text)| format!("{key} {text}")).join(" · "));
        let is_in_run = [crate::model::BEST, crate::model::LATEST].iter().any(|name| path.ends_with(name));
        let Curves { loss, validation } = Curves::read(path.parent().filter(|_| is_in_run).unwrap_or(path));
        if !loss.is_empty() {
            self.section("Learning curves", |page| {
                let mut chart = Chart::new("Learning curves", Axis::linear("step"), Axis::log("loss, NRMSE"));
                chart.lines = vec![
                    Line::new("training loss", category(0), loss),
                    Line::new("validation NRMSE at t+1", category(1), validation),
                ];
                without_blow_ups(chart).figure("learning").map(|figure| page.figures([figure]))
            });
        }
    }

    /// A chapter for each set, on the trajectories that the model has seen least. Without `horizons`, none has scores.
    pub(super) fn systems(&mut self, device: &Device, model: &Model, sets: &[Set], horizons: &[usize]) -> Result<()> {
        for set in sets {
            let matched = matching::find(model, None, set)?;
            let evaluation = Evaluation::new(device, model, &matched, set, &Subset::ANY, None)?;
            let scores = (!horizons.is_empty()).then(|| evaluation.score(horizons, Theta::AsSpecified, drop));
            self.system(
                &evaluation,
                &endurance(&evaluation, Theta::AsSpecified)?,
                scores.transpose()?.as_ref().map(|scores| (scores, Theta::AsSpecified)),
            );
        }
        Ok(())
    }

    pub fn system(&mut self, evaluation: &Evaluation, endurance: &Endurance, scores: Option<(&Scores, Theta)>) {
        let (name, grid) = (&evaluation.matched.system.name, evaluation.predictor.domain.grid.iter().join("x"));
        self.chapter(&format!("{name} on {grid}"));
        self.subject = format!("{name}-{grid}");
        if evaluation.trained_on > 0 {
            self.warning(&format!(
                "The model trained on {} of the trajectories that are scored here.",
                evaluation.trained_on
            ));
        }
        if let Some((scores, theta)) = scores {
            self.section("Error against rollout horizon", |page| page.scores(evaluation, scores, theta));
        }
        let names = evaluation.field_names();
        self.section("Out to the data's end", |page| page.endurance(endurance, &names));
        self.section("Power spectra", |page| page.spectra(endurance, &names));
        self.section("Truth, prediction and error", |page| pictures::rollout(page, evaluation));
        if evaluation.predictor.theta_len > 0 && evaluation.model.frozen.is_none() {
            self.section("The discovered operators", |page| operators::space(page, evaluation));
        }
        self.section("Error under shifts of the input", |page| page.shifts(evaluation));
        self.section("The compiled operator", |page| diagram::operator(page, evaluation));
    }

    fn scores(&mut self, evaluation: &Evaluation, scores: &Scores, theta: Theta) -> Result<()> {
        let (rows, names) = (&scores.horizons, evaluation.field_names());
        self.paragraph(&format!(
            "From {} of {}, with θ {}. A far horizon is reached from fewer contexts.",
            count(evaluation.windows.len(), "context"),
            evaluation.subject(),
            match theta {
                _ if evaluation.predictor.adapts() => "composed or refined once, on each context",
                Theta::AsSpecified if evaluation.predictor.solver.rediscover => "discovered again for each frame",
                Theta::AsSpecified => "discovered once",
                Theta::Rediscovered => "discovered again for each frame (from the pictures on, as the spec says)",
                Theta::DiscoveredOnce => "discovered once (from the pictures on, as the spec says)",
                Theta::Swapped => "taken from another trajectory (from the pictures on, from its own)",
            }
        ));
        if scores.diverged > 0 {
            self.warning(&format!("{} stopped being finite.", count(scores.diverged, "rollout")));
        }
        if let flattered @ [_, ..] = &evaluation.flattered_fields()[..] {
            self.warning(&format!("A large mean flatters the NRMSE of {}: go by the VRMSE.", flattered.join(", ")));
        }
        let cells = rows.iter().map(|row| {
            let figures = METRICS.map(|(_, metric)| text::score(row.mean(metric)));
            [format!("t+{}", row.ahead), grouped(row.windows)].into_iter().chain(figures).collect()
        });
        self.table(&["", ">contexts", ">NRMSE", ">VRMSE", ">NRMSE of the last frame"], cells);
        let curve = |value: &dyn Fn(&crate::study::score::Horizon) -> Option<f64>| {
            rows.iter().filter_map(|row| Some([row.ahead as f64, value(row)?])).collect_vec()
        };
        let mut chart = horizon_chart(rows.iter().map(|row| row.ahead));
        for (field, name) in names.iter().enumerate() {
            chart.lines.push(Line::new(name, category(field), curve(&|row| row.fields[field].nrmse.get())));
        }
        chart.lines.push(Line::reference("last frame repeated", curve(&|row| row.mean(|field| field.persistence))));
        without_blow_ups(chart).figure("horizon").map(|figure| self.figures([figure]))
    }

    fn shifts(&mut self, evaluation: &Evaluation) -> Result<()> {
        let Shifts { axis, is_periodic, nrmse } = shifts(evaluation)?;
        let name = &evaluation.view.set.description().axes[axis].name;
        self.paragraph(if is_periodic {
            "The context and its target are moved along a periodic axis. A flat line means that the model does not care where things are."
        } else {
            "No axis is periodic, so the context is mirrored at the wall as it moves, and only the same inner half of the flow is scored. \
             A flat line means that the model does not care where things are."
        });
        let mut x = Axis::linear(format!("cells along {name}"));
        x.ticks = (0..nrmse.len()).step_by(nrmse.len().div_ceil(9).max(1)).map(|by| by as f64).collect();
        let mut chart = Chart::new("Error under shifts", x, Axis::linear("NRMSE at t+1"));
        chart.span = nrmse.iter().map(|error| 1.1 * error).chain([0.0]).collect();
        chart.lines.push(Line::new("", category(0), nrmse.iter().enumerate().map(|(by, &error)| [by as f64, error])));
        chart.figure("shifts").map(|figure| self.figures([figure]))
    }
}
