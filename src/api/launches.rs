//! What `compile` builds for CUDA, and says about each launch.

use std::collections::HashMap;

use itertools::Itertools;
use rayon::prelude::*;
use serde::Serialize;
use serde_json::json;
use strum::VariantNames;

use super::target::{Built, commented};
use super::{CompileOptions, Emit, Runtime};
use crate::Result;
use crate::backend::Sums;
use crate::backend::cuda::estimate::{Card, Work};
use crate::backend::cuda::library;
use crate::backend::cuda::nvrtc::{Compiled, Nvrtc};
use crate::backend::cuda::schedule::{Launch, Schedule};
use crate::base::text::{count, grouped, metric, table};
use crate::config::Method;
use crate::graph::describe::formula;
use crate::graph::plan::Plan;
use crate::lang::Part;
use crate::train::optimizer::cuda_source;

/// A launch, or one of the files of kernels that no plan shapes.
#[derive(Default, Serialize)]
struct Line {
    /// That of its first kernel.
    name: String,
    launch: String,
    kernels: Vec<String>,
    #[serde(skip)]
    source: Option<String>,
    registers: Option<usize>,
    shared_bytes: Option<usize>,
    spilled_bytes: Option<usize>,
    threads: Option<usize>,
    /// These and the rest are for the whole batch.
    blocks: Option<usize>,
    bytes: Option<u64>,
    flops: Option<u64>,
    occupancy: Option<f64>,
    estimated_seconds: Option<f64>,
}

impl Line {
    fn of(launch: &Launch, plan: &Plan, batch: usize, card: Option<Card>) -> Line {
        let kernels = launch.kernels().into_iter().map(|kernel| plan.kernels[kernel].name.to_string()).collect_vec();
        let work = Work::of(launch, batch);
        let group = if let Launch::Kernels(group) = launch { Some(group) } else { None };
        Line {
            name: kernels[0].clone(),
            launch: launch.to_string(),
            source: group.map(|group| group.source()),
            threads: group.map(|group| group.threads()),
            blocks: work.blocks,
            bytes: Some(work.bytes),
            flops: Some(work.flops.iter().sum()),
            estimated_seconds: card.map(|card| card.seconds(&work)),
            kernels,
            ..Line::default()
        }
    }

    fn row(&self) -> Vec<String> {
        let others = self.kernels.len().saturating_sub(1);
        let name = if others == 0 { self.name.clone() } else { format!("{} and {others} more", self.name) };
        let unknown = if self.source.is_some() { "unknown" } else { "" };
        let resources = [self.registers, self.shared_bytes, self.spilled_bytes];
        let figures = [
            self.blocks.map(grouped),
            self.occupancy.map(|share| format!("{:.0}%", 100.0 * share)),
            self.bytes.map(|bytes| metric(bytes as f64, "B")),
            self.flops.filter(|&flops| flops > 0).map(|flops| metric(flops as f64, "FLOP")),
            self.estimated_seconds.map(|seconds| format!("{:.1}", 1e6 * seconds)),
        ];
        let resources = resources.map(|figure| figure.map_or(unknown.into(), |figure| figure.to_string()));
        [name]
            .into_iter()
            .chain(resources)
            .chain(figures.map(Option::unwrap_or_default))
            .chain([self.launch.clone()])
            .collect()
    }
}

/// The kernels that no plan shapes go with the operator's. Without NVRTC there is only source, unless PTX is needed.
pub fn for_cuda(part: Part, plan: &Plan, options: &CompileOptions, runtime: &Runtime) -> Result<Built> {
    let architecture = options.card.map_or(options.arch.clone(), Card::architecture);
    let card = options.card.or(Card::of(&architecture));
    let batch = options.batch.get();
    let sums = if part == Part::Operator { Sums::OfEachSample } else { Sums::OfTheBatch };
    let Schedule { launches, workspace, .. } = Schedule::new(plan, sums, options.precision)?;
    let mut built = Built::default();
    let mut lines = vec![];
    for (index, launch) in launches.iter().enumerate() {
        let line = Line::of(launch, plan, batch, card);
        let formulas = launch.kernels().into_iter().map(|kernel| formula(plan, &plan.kernels[kernel])).join("\n// ");
        let file = format!("{}_{index:03}.cu", part.name());
        built.sources.extend(line.source.as_ref().map(|text| (file, commented(&formulas, text))));
        lines.push(line);
    }
    if part == Part::Operator {
        let optimizer = |name: &&str| name.parse().map(|method| (format!("{name}.cu"), cuda_source(method)));
        for (file, text) in [("vectors.cu".into(), library::vectors_source())]
            .into_iter()
            .chain(Method::VARIANTS.iter().flat_map(optimizer))
        {
            built.sources.push((file.clone(), text.clone()));
            lines.push(Line { name: file, source: Some(text), ..Line::default() });
        }
    }

    let nvrtc = match Nvrtc::find() {
        Err(missing) if !options.emit.contains(&Emit::Ptx) => {
            runtime.notice(format!("no PTX is made: {missing}"));
            None
        }
        nvrtc => Some(nvrtc?),
    };
    let texts = lines.iter().filter_map(|line| line.source.clone()).collect_vec();
    let distinct = nvrtc.iter().cartesian_product(texts.iter().unique().collect_vec()).collect_vec();
    let compiled =
        distinct.par_iter().with_max_len(1).map(|(nvrtc, text)| Ok((*text, nvrtc.compile(text, &architecture)?)));
    let compiled: HashMap<&String, Compiled> = compiled.collect::<Result<_>>()?;
    let ptx = |((name, _), text): (&(String, String), &String)| {
        Some((name.replace(".cu", ".ptx"), compiled.get(text)?.ptx.clone()))
    };
    built.ptx = built.sources.iter().zip(&texts).filter_map(ptx).collect();
    for line in &mut lines {
        let Some(resources) = line.source.as_ref().and_then(|text| compiled.get(text)?.resources) else { continue };
        line.registers = Some(resources.registers);
        line.shared_bytes = Some(resources.shared_bytes);
        line.spilled_bytes = Some(resources.spilled_bytes);
        let launched = card.zip(line.blocks.zip(line.threads));
        line.occupancy = launched.map(|(card, (blocks, threads))| card.occupancy(blocks, threads, resources));
    }

    let seconds = card.map(|_| lines.iter().filter_map(|line| line.estimated_seconds).sum::<f64>());
    let estimate = match card.zip(seconds) {
        Some((card, seconds)) => {
            let name = card.to_string().to_uppercase();
            format!(
                "estimate, not a measurement: {:.3} ms for a batch of {batch} at the roofline of the {name}",
                1e3 * seconds
            )
        }
        None => format!("no card of {architecture} is known, so no time is estimated: see --card"),
    };
    let titles = [
        "launch",
        ">registers",
        ">shared bytes",
        ">spilled bytes",
        ">blocks",
        ">occupancy",
        ">moved",
        ">work",
        ">estimated µs",
        "for each sample",
    ];
    built.text = format!(
        "\n{}\n{estimate}\nlaunches: {}; compiled {} for {architecture}",
        table(&titles, lines.iter().map(Line::row)),
        launches.len(),
        count(compiled.len(), "kernel")
    );
    built.json = vec![
        ("built", compiled.len().into()),
        ("launches", launches.len().into()),
        ("cuda", json!(lines)),
        ("cuda_workspace_bytes", (4 * workspace).into()),
        ("card", card.map(|card| card.to_string()).into()),
        ("batch", batch.into()),
        ("estimated_seconds", seconds.into()),
    ];
    Ok(built)
}
