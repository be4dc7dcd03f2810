//! The report on an experiment: a chapter for each stage.

use super::chart::Line;
use super::colours::category;
use super::model::{horizon_chart, without_blow_ups};
use super::operators;
use super::page::Page;
use crate::study::evaluate::Evaluation;
use crate::sweep::experiment::{Comparison, Experiment, Stage};

/// The start of a page, to which `Page::stage` and `Page::comparison` add.
pub fn of_experiment(experiment: &Experiment) -> Page {
    Page::new(experiment.title.clone())
}

impl Page {
    /// `training` has a line about each run.
    pub fn stage(&mut self, stage: &Stage, training: &[String]) {
        self.chapter(&stage.title);
        self.facts(stage.runs.iter().zip(training).map(|(run, about)| (run.name.clone(), about.clone())));
    }

    /// `evaluations` has one for each run.
    pub fn comparison(&mut self, stage: &Stage, comparison: &Comparison, evaluations: &[Evaluation]) {
        self.subject = format!("{}-{}", stage.name, comparison.system);
        self.section(&comparison.system, |page| {
            page.paragraph(&format!("From {}.", comparison.subject));
            let (titles, rows) = comparison.table(&stage.runs);
            page.table(&titles, rows);
            comparison.verdict(&stage.runs).inspect(|verdict| page.paragraph(verdict));
            let curve = |error: &dyn Fn(usize) -> Option<f64>| {
                comparison.horizons().filter_map(|ahead| Some([ahead as f64, error(ahead)?])).collect::<Vec<_>>()
            };
            let mut chart = horizon_chart(comparison.horizons());
            for (index, run) in stage.runs.iter().enumerate() {
                chart.lines.push(Line::new(&run.name, category(index), curve(&|ahead| comparison.nrmse(index, ahead))));
            }
            chart.lines.push(Line::reference("last frame repeated", curve(&|ahead| comparison.persistence(ahead))));
            without_blow_ups(chart).figure("horizon").map(|figure| page.figures([figure]))
        });
        for (run, evaluation) in stage.runs.iter().zip(evaluations).filter(|(run, _)| run.map) {
            self.subject = format!("{}-{}-{}", stage.name, run.name, comparison.system);
            let title = format!("The operators that {} discovers in {}", run.name, comparison.system);
            self.section(&title, |page| operators::space(page, evaluation));
        }
    }
}
