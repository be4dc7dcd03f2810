//! `discoc experiment`.

use std::path::Path;

use itertools::Itertools;
use serde_json::{Value, json};

use super::eval::rising;
use super::{Data, Event, Report, Runtime, TrainOptions, Trained};
use crate::base::files::Context;
use crate::base::outputs::MARK;
use crate::base::text::{count, duration, table};
use crate::data::corpus::Set;
use crate::data::simulate::Simulator;
use crate::data::splits::Segment;
use crate::model::{Model, PRETRAINED};
use crate::study::evaluate::{Evaluation, Subset};
use crate::study::matching;
use crate::study::score::Theta;
use crate::sweep::experiment::{self, Comparison, Run, Stage};
use crate::{Error, Result, report};

/// In each run's folder.
const DEFINITION: &str = "definition.json";
const VERSION: u32 = 1;

impl Runtime<'_> {
    /// Trains the runs of an experiment's file in `out`, scores them and writes one report. It goes on with the runs that
    /// the folder holds. `seed` is that of every run.
    pub fn experiment(&self, file: impl AsRef<Path>, out: impl AsRef<Path>, seed: u64) -> Result<Report> {
        let out = out.as_ref();
        let experiment = experiment::read(file.as_ref())?;
        // A slip in the last stage must not wait for the first to be trained.
        for Run { spec, parameters, .. } in experiment.stages.iter().flat_map(|stage| &stage.runs) {
            self.load_spec(spec, parameters)?;
        }
        for path in experiment.stages.iter().flat_map(|stage| &stage.data) {
            if Simulator::is_named_by(path) {
                Simulator::plan(path).map(drop).at(path)?
            } else {
                path.metadata().map(drop).at(path)?
            }
        }
        let mut page = report::of_experiment(&experiment);
        let mut text = String::new();
        let mut stages = vec![];
        for stage in &experiment.stages {
            let data = Data { options: stage.reading.clone(), ..Data::files(&stage.data) };
            let trained: Vec<_> = stage.runs.iter().map(|run| self.train_run(run, &data, out, seed)).try_collect()?;
            page.stage(stage, &trained.iter().map(about_training).collect_vec());
            let models = trained.iter().map(|own| &own.model.inner).collect_vec();
            let mut systems = vec![];
            for set in &self.open_with(&trained[0].model, &data, true)?.1 {
                let comparison = self.compare(stage, &models, set, |comparison, evaluations| {
                    page.comparison(stage, comparison, evaluations)
                })?;
                let (titles, rows) = comparison.table(&stage.runs);
                let verdict = comparison.verdict(&stage.runs).map_or(String::new(), |verdict| verdict + "\n");
                text += &format!("{}: {}\n{}{verdict}\n", stage.title, comparison.system, table(&titles, rows));
                systems.push(to_json(stage, &comparison));
            }
            stages.push(json!({"stage": stage.name, "systems": systems}));
        }
        let json = json!({"generator": MARK, "stages": stages});
        self.guard().save(&out.join("results.json"), None, format!("{json}\n"))?;
        page.save(&out.join("report.html"), self.guard())?;
        Ok(Report::new(text + &format!("wrote results.json and report.html in {}\n", out.display()), json))
    }

    fn train_run(&self, run: &Run, data: &Data, out: &Path, seed: u64) -> Result<Trained> {
        self.tell(Event::Status(&format!("run {}", run.folder.display())));
        let Run { parameters, settings, .. } = run;
        let from = run.from.as_ref().map(|base| if base == PRETRAINED { base.clone() } else { out.join(base) });
        let base = from.as_deref().map(Model::load).transpose()?.map(|base| base.checksum());
        let folder = out.join(&run.folder);
        let record = folder.join(DEFINITION);
        let names = data.paths.iter().map(|path| path.file_name().unwrap_or_default().to_string_lossy()).collect_vec();
        let wanted = json!({"generator": MARK, "version": VERSION, "set": parameters, "training": settings, "from": base,
            "data": names, "reading": data.options, "seed": seed});
        let wanted = format!("{wanted}\n");
        let is_begun = !self.overwrites && Model::files(&folder).iter().any(|file| file.is_file());
        if is_begun && std::fs::read_to_string(&record).ok().is_none_or(|saved| saved != wanted) {
            let cause = "this run was made with other settings or data, or started from other weights";
            return Err(Error::file(&folder, format!("{cause}: remove its folder, or add --overwrite to redo all")));
        }
        let spec = self.load_spec(&run.spec, parameters)?;
        if !is_begun {
            std::fs::create_dir_all(&folder).at(&folder)?;
            self.guard().save(&record, None, wanted)?;
        }
        let options = TrainOptions {
            settings: settings.clone(),
            seed: Some(seed),
            from,
            resume: is_begun,
            ..TrainOptions::new(&folder)
        };
        let trained = self.train(&spec, data, &options)?;
        if trained.is_interrupted {
            return Err(Error::file(out, "stopped and saved: run the same command to go on, without --overwrite"));
        }
        Ok(trained)
    }

    /// All models predict the same frames.
    fn compare(
        &self,
        stage: &Stage,
        models: &[&Model],
        set: &Set,
        show: impl FnOnce(&Comparison, &[Evaluation]),
    ) -> Result<Comparison> {
        let matches: Vec<_> = models.iter().map(|model| matching::find(model, None, set)).try_collect()?;
        let most = models.iter().filter_map(|model| Some(model.history.as_ref()?.settings.windows)).max();
        let each = models.iter().zip(&matches);
        let each =
            each.map(|(model, matched)| Evaluation::new(&self.device, model, matched, set, &[Subset::Test], most));
        let mut evaluations: Vec<_> = each.try_collect()?;
        // A run keeps the split of the one that it starts from, so runs may differ in what they hold out.
        let is_held_out_by_all = |segment: &&Segment| evaluations.iter().all(|own| own.segments.contains(segment));
        let common = evaluations[0].segments.iter().filter(is_held_out_by_all).cloned().collect_vec();
        if common.is_empty() {
            let cause = format!("the runs of `{}` have no test trajectory in common", stage.name);
            return Err(Error::file(
                set.files[0].path(),
                format!("{cause}: give the stage data of its own, or folders called train and test"),
            ));
        }
        evaluations.iter_mut().for_each(|own| own.restrict_to(common.clone()));
        let context = evaluations.iter().map(|own| own.predictor.context).max().unwrap_or(1);
        evaluations.iter_mut().for_each(|own| own.start_as_after(context));
        let horizons = rising(stage.horizons.iter().copied().chain([1]));
        let scores =
            evaluations.iter().map(|own| own.score(&horizons, Theta::AsSpecified, drop).map(|all| all.horizons));
        let comparison = Comparison {
            system: format!("{} on {}", matches[0].system.name, set.description().grid().iter().join("x")),
            subject: format!("{} of {}", count(evaluations[0].windows.len(), "context"), evaluations[0].subject()),
            scores: scores.try_collect()?,
        };
        show(&comparison, &evaluations);
        Ok(comparison)
    }
}

fn about_training(Trained { steps, report, .. }: &Trained) -> String {
    let weights = report.json["learned"].as_u64().unwrap_or(0) as usize;
    let seconds = report.json["seconds"].as_f64().unwrap_or(0.0);
    format!("{}, {} in {}", count(weights, "weight"), count(*steps as usize, "step"), duration(seconds))
}

fn to_json(stage: &Stage, comparison: &Comparison) -> Value {
    let curve = |error: &dyn Fn(usize) -> Option<f64>| -> Value {
        comparison.horizons().map(|ahead| (ahead.to_string(), json!(error(ahead)))).collect()
    };
    let run = |(index, run): (usize, &Run)| {
        let nrmse = curve(&|ahead| comparison.nrmse(index, ahead));
        json!({"run": run.name, "nrmse": nrmse, "published": run.published})
    };
    json!({
        "system": comparison.system, "runs": stage.runs.iter().enumerate().map(run).collect_vec(),
        "persistence": curve(&|ahead| comparison.persistence(ahead)), "verdict": comparison.verdict(&stage.runs),
    })
}
