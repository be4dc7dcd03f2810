//! `discoc compile`.

use std::fmt::Write as _;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Instant;

use itertools::Itertools;
use serde_json::json;

use super::target::{self, Built};
use super::{Report, Runtime, launches};
use crate::backend::Precision;
use crate::backend::cuda::estimate::Card;
use crate::base::domain::Domain;
use crate::base::outputs::{MARK, keep_inputs};
use crate::base::text::{count, grouped, metric, table};
use crate::export::Target;
use crate::graph::describe;
use crate::graph::weights::{Depends, Layout};
use crate::lang::{Architecture, Lowered, Networks, OperatorNetwork, Part, Spec};
use crate::{Error, Result};

/// For [`Runtime::compile`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CompileOptions {
    /// What to build for. CUDA needs no GPU.
    pub target: Target,
    /// The GPU's architecture, such as `sm_90`.
    pub arch: String,
    /// The GPU to estimate times for, whose architecture then takes the place of `arch`. With none, one that has `arch`.
    pub card: Option<Card>,
    /// The samples in a launch, for those estimates.
    pub batch: NonZeroUsize,
    /// That of a GPU's matrix products.
    pub precision: Precision,
    /// The network to build, show in full and emit.
    pub network: Part,
    /// Whether that has its backward pass.
    pub gradients: bool,
    /// Whether the operator is one whole step of its exponential integrator, in place of du/dt.
    pub step: bool,
    /// What to give in place of the summary or, with `out`, to write as files.
    pub emit: Vec<Emit>,
    /// The folder for emitted files. With nothing in `emit`, all are written.
    pub out: Option<PathBuf>,
}

impl Default for CompileOptions {
    fn default() -> CompileOptions {
        CompileOptions {
            target: Target::Cpu,
            arch: "sm_90".into(),
            card: None,
            batch: const { NonZeroUsize::new(8).unwrap() },
            precision: Precision::Fp32,
            network: Part::Operator,
            gradients: false,
            step: false,
            emit: vec![],
            out: None,
        }
    }
}

/// What [`Runtime::compile`] can give as text.
#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Emit {
    /// The slices of θ, as JSON.
    Layout,
    /// The Luminal graph, a node to a line.
    Graph,
    /// The same for Graphviz.
    Dot,
    /// Each kernel's C or CUDA.
    Source,
    /// What NVRTC makes of the CUDA.
    Ptx,
}

impl Runtime<'_> {
    /// The operator is of use alone, on grids that are too small or too odd for the hypernetwork.
    fn networks_to_show(&self, spec: &Spec, domain: &Domain, shown: Part) -> Result<Networks> {
        match spec.networks(domain) {
            Err(Error::Spec(faults))
                if faults.concern_only_the_grid() && shown == Part::Operator && !spec.is_direct() =>
            {
                let OperatorNetwork { network, layout, settings, .. } = spec.operator(domain)?;
                let larger = spec.enlarged_to_fit(domain)?;
                self.notice(format!(
                    "the hypernetwork does not fit this grid; its figures are for {}",
                    larger.grid.iter().join("x")
                ));
                let mut networks = spec.networks(&larger)?;
                if let Architecture::Ode { operator, .. } = &mut networks.architecture {
                    *operator = network;
                }
                Ok(Networks { layout, settings, ..networks })
            }
            networks => networks,
        }
    }

    /// Builds one of a spec's networks, and describes its layers, sizes, work, memory and fused kernels.
    pub fn compile(&self, spec: &Spec, domain: &Domain, options: &CompileOptions) -> Result<Report> {
        let is_plain = |number: &str| number.chars().all(|c| c.is_ascii_alphanumeric());
        if !options.arch.strip_prefix("sm_").is_some_and(is_plain) {
            return Err(Error::Invalid(format!(
                "`{}` is no GPU architecture: write it as sm_80 or sm_90",
                options.arch
            )));
        }
        let for_cuda = [(options.emit.contains(&Emit::Ptx), "--emit ptx"), (options.card.is_some(), "--card")];
        if let Some((_, flag)) = for_cuda.iter().find(|(is_given, _)| *is_given && options.target != Target::Cuda) {
            return Err(Error::Invalid(format!("{flag} needs --target cuda")));
        }
        let start = Instant::now();
        let Networks { architecture, layout, settings, .. } = self.networks_to_show(spec, domain, options.network)?;
        let solver = settings.solver;
        let is_direct = architecture.is_direct();
        if options.step && (is_direct || !solver.method.is_exponential) {
            let message = format!("--step needs an exponential integrator, and {} has none here", spec.name());
            return Err(Error::Invalid(message));
        }
        let name = |part: Part| if is_direct { "next" } else { part.name() };
        let chosen = if is_direct && options.network == Part::Operator { Part::Hypernetwork } else { options.network };
        let parts = architecture.split().0.into_iter().map(|(part, network)| {
            let network = if options.step { network.for_solver() } else { network };
            let input = (part != Part::Hypernetwork).then_some(part.argument());
            let gradients = (options.gradients && part == chosen).then(|| network.all_gradients(input, layout.len()));
            Ok((part, network.lower(gradients)?))
        });
        let parts = parts.collect::<Result<Vec<_>>>()?;
        let Some((_, shown)) = parts.iter().find(|(part, _)| *part == chosen) else {
            return Err(Error::Invalid(format!("{} has no {}", spec.name(), chosen.name())));
        };
        let built = match options.target {
            Target::Cpu => target::for_cpu(
                chosen,
                &shown.plan,
                options.precision,
                !options.emit.is_empty() || options.out.is_some(),
            )?,
            Target::Cuda => launches::for_cuda(chosen, &shown.plan, options, self)?,
        };
        let seconds = start.elapsed().as_secs_f64();

        let learned: usize = parts.iter().map(|(_, lowered)| lowered.network.learned()).sum();
        let mut text = format!("{} on {domain}\n\n{}", spec.name(), details(shown, &layout));
        let totals = parts.iter().map(|(part, Lowered { network, plan })| {
            let work = [metric(plan.flops() as f64, "FLOP"), metric(4.0 * plan.workspace as f64, "B")];
            [name(*part).into(), grouped(network.learned()), plan.kernels.len().to_string()]
                .into_iter()
                .chain(work)
                .collect()
        });
        text += &table(&["for one sample", ">learned", ">kernels", ">work", ">memory"], totals);
        let steps = solver
            .fixed_steps()
            .map_or(format!("adaptive, at most {} steps", solver.max_steps), |steps| count(steps, "step"));
        let solver = if is_direct { "none".into() } else { format!("{}, {steps}", solver.method.name) };
        _ = writeln!(
            text,
            "\nθ: {}; learned weights: {}; solver: {solver}",
            count(layout.len(), "value"),
            grouped(learned)
        );
        _ = writeln!(text, "{}, in {seconds:.2} s", built.text);

        let networks = parts.iter().map(|(part, Lowered { network, plan })| {
        let figures = json!({"learned": network.learned(), "flops": plan.flops(), "kernels": plan.kernels.len(), "workspace_bytes": 4 * plan.workspace});
        (name(*part).to_owned(), figures)
    });
        let operator = &parts[0].1.plan;
        let mut json = json!({
            "theta": layout.len(), "learned": learned, "flops": operator.flops(), "kernels": operator.kernels.len(),
            "layout": layout, "networks": serde_json::Map::from_iter(networks), "seconds": seconds,
        });

        built.json.iter().for_each(|(key, value)| json[key] = value.clone());

        let everything = [Emit::Layout, Emit::Graph, Emit::Dot, Emit::Source, Emit::Ptx];
        let kinds = if options.emit.is_empty() && options.out.is_some() { &everything[..] } else { &options.emit };
        let files = kinds.iter().flat_map(|&kind| emit(kind, chosen, shown, &layout, &built)).collect_vec();
        if let Some(folder) = &options.out {
            for (name, content) in &files {
                let path = folder.join(name);
                keep_inputs(&path, [spec.name()])?;
                self.guard().save(&path, Some(is_layout), marked(name, content))?;
            }
            _ = writeln!(text, "wrote {} in {}", count(files.len(), "file"), folder.display());
        } else if !files.is_empty() {
            text = files.iter().map(|(_, content)| content).join("\n");
            json["emitted"] = files.into_iter().collect();
        }
        Ok(Report::new(text, json))
    }
}

/// With the mark in a comment, if the file's language has those.
fn marked(name: &str, content: &str) -> String {
    match name.rsplit('.').next() {
        Some("json") => content.into(),
        Some("graph") => format!("# {MARK}\n{content}"),
        _ => format!("// {MARK}\n{content}"),
    }
}

fn is_layout(start: &str) -> bool {
    let keys = start.lines().filter_map(|line| line.strip_prefix("    \"")?.split('"').next());
    start == "[]\n"
        || start.starts_with("[\n  {\n") && keys.take(4).sorted().eq(["depends_on", "name", "offset", "shape"])
}

/// Tables of a network's layers, the slices of θ, and the network's kernels.
fn details(Lowered { network, plan }: &Lowered, layout: &Layout) -> String {
    let work = |flops: u64| if flops == 0 { String::new() } else { metric(flops as f64, "FLOP") };
    let layers = network.layers.iter().map(|layer| {
        vec![
            layer.name.to_string(),
            layer.kind.clone(),
            format!("{:?}", layer.output),
            grouped(layer.weights),
            work(layer.flops),
        ]
    });
    let slices = layout.0.iter().map(|slice| {
        let shared = match slice.depends {
            Depends::Nothing => "all systems",
            Depends::Rank => "systems of one rank",
            Depends::System => "one system",
        };
        vec![slice.name.clone(), format!("{:?}", slice.shape), grouped(slice.offset), shared.into()]
    });
    let kernels = plan.kernels.iter().map(|kernel| vec![kernel.name.to_string(), describe::formula(plan, kernel)]);
    let tables = [
        table(&["layer", "kind", "output", ">weights", ">work"], layers),
        table(&["θ slice", "shape", ">offset", "same shape for"], slices),
        table(&["kernel", "fuses"], kernels),
    ];
    tables.iter().filter(|table| table.lines().count() > 1).map(|table| format!("{table}\n")).join("")
}

/// File names and contents.
fn emit(
    kind: Emit,
    part: Part,
    Lowered { network, .. }: &Lowered,
    layout: &Layout,
    built: &Built,
) -> Vec<(String, String)> {
    let part = part.name();
    match kind {
        Emit::Layout => vec![("layout.json".into(), format!("{:#}\n", json!(layout)))],
        Emit::Graph => vec![(format!("{part}.graph"), describe::listing(&network.graph))],
        Emit::Dot => vec![(format!("{part}.dot"), describe::dot(&network.graph, part))],
        Emit::Source => built.sources.clone(),
        Emit::Ptx => built.ptx.clone(),
    }
}
