//! Writes a frozen operator out as a library that needs nothing of discoc. The text is in `templates`.

mod arrays;
mod folder;
mod kernels;
mod literals;
mod programs;
mod reach;
mod selftest;
mod solver;
mod template;

use itertools::Itertools;

use crate::backend::control;
use crate::base::domain::Domain;
use crate::base::text::file_name;
use crate::graph::ir::Ir;
use crate::graph::plan::Plan;
use crate::graph::{Input, Output, tangent};
use crate::lang::{Network, OperatorNetwork, Part};
use crate::model::Model;
use crate::{Error, Result};
pub use arrays::Arrays;
use arrays::Channels;
use literals::{doubles, floats};
use programs::{Linked, Program};
use reach::Reach;
use template::Filling;

/// The language of generated kernels.
#[non_exhaustive]
#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum Target {
    /// C.
    Cpu,
    /// CUDA C++.
    Cuda,
}

pub struct Library {
    name: String,
    /// Names and contents.
    pub files: Vec<(String, String)>,
    /// Those that du/dt takes.
    pub kernels: usize,
    pub workspace_bytes: usize,
}

/// Python's keywords, and what the library's own files and imports are called.
const TAKEN: &str = "False None True and as assert async await break class continue def del elif else except finally for from global if \
    import in is lambda nonlocal not or pass raise return try while with yield operator numpy ctypes itertools scipy math string selftest";

/// A library's name becomes part of names in C, Fortran and Python.
pub fn check_name(text: &str) -> Result<(), &'static str> {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let is_valid = is_plain && text.starts_with(|c: char| c.is_ascii_alphabetic()) && text.len() <= 32;
    match is_valid {
        true if TAKEN.split(' ').contains(&text) => Err("Python or the library has a use for that name"),
        true => Ok(()),
        false => Err("use a letter, and then up to 31 letters, digits or underscores"),
    }
}

impl Library {
    /// `domain` is one of `operator`'s frozen domains.
    pub fn new(operator: &Model, domain: &Domain, target: Target, name: &str) -> Result<Library> {
        let system = &operator.systems[0];
        let OperatorNetwork { network, settings, context, .. } = operator.spec.operator(domain)?;
        let learned =
            network.weights.iter().map(|weight| operator.values(&system.key(Part::Operator, weight), &weight.shape));
        let learned: Vec<&[f32]> = learned.try_collect()?;
        let theta = operator.theta(domain)?;
        if system.statistics.len() != domain.fields {
            return Err(Error::Invalid("the operator's file is damaged: it lacks its fields' scales".into()));
        }
        let hidden = network.output().channels() - domain.fields;
        let arrays = Arrays::new(operator, domain, hidden, context);
        let another = || operator.spec.operator(domain).map(|own| own.network);
        let program = |name, inputs, plan| Program { name, inputs, plan, learned: &learned };
        let lowered = network.lower(None)?;
        let reach = Reach::of(&lowered.network.graph, domain);
        let rate = program("rate", &[Input::State], lowered.plan);
        let product = program("jacobian_product", &[Input::State, Input::Tangent], jacobian_product(another()?)?);
        let increment = match settings.solver.method.is_exponential {
            true => Some(program("increment", &[Input::State], another()?.for_solver().lower(None)?.plan)),
            false => None,
        };
        let start = another()?.for_start().map(|network| network.lower(None)).transpose()?;
        let start =
            start.map(|own| program("first_state", &[Input::Frames, Input::PastInputs, Input::PastTimes], own.plan));
        let programs = [&rate, &product].into_iter().chain(&increment).chain(&start).collect_vec();
        let Linked { kernels, weights, functions } = Linked::new(&programs, &theta, target, name)?;

        let units = &arrays.state.units;
        let surroundings = domain.surroundings();
        // A frozen operator's frames and state are in the same units, so it has these twice.
        let fixed = system.fixed_values().into_iter().zip(system.statistics.iter().cycle());
        let fixed = fixed.map(|(value, own)| ((value - own.offset) / own.scale) as f32);
        let inputs_len = domain.inputs * domain.cells();
        // In the order of `enter` in `library.c`. The first is that of each of the solver's states.
        let sizes = [
            rate.plan.result_len(),
            surroundings.len,
            3 * inputs_len,
            arrays.context * domain.state_len(),
            arrays.context * inputs_len,
            arrays.context,
            SMALL,
            kernels.values,
            kernels.scratch,
        ]
        .map(|len| len.next_multiple_of(16));
        let more_states = (settings.solver.method.b.len() + 2) * sizes[0];
        let workspace_bytes = 4 * (sizes.iter().sum::<usize>() + more_states + 2 * kernels.partials) + 64;
        let source = if target == Target::Cuda { "cu" } else { "c" };
        let for_target = |cpu: &str, cuda: &str| if target == Target::Cuda { cuda } else { cpu }.to_owned();
        // Users' text is reduced to plain names or to JSON.
        let plain = |names: &[String]| names.iter().map(|name| file_name(name)).join(", ");
        let listed = |own: &Channels| if own.names.is_empty() { "none".into() } else { plain(&own.names) };
        let time_unit = operator.frozen.as_ref().and_then(|frozen| frozen.time_unit.as_ref());
        let mut blanks = vec![
            ("SOLVER", include_str!("templates/solver.h").replace("@CONTROL@", control::HEADER)),
            ("SOLVER_CONSTANTS", solver::constants(&settings.solver)),
            (
                "MEMORY",
                for_target(
                    "any memory",
                    "device or managed memory; arrays may be anywhere. Work goes to the default stream",
                ),
            ),
            ("IS_CUDA", for_target("0", "1")),
            ("COMPILE", for_target("$(CC) $(CFLAGS) -fPIC", "$(NVCC) $(NVCCFLAGS) -Xcompiler -fPIC")),
            (
                "FORTRAN_WORKSPACE",
                for_target("real(c_float), intent(inout) :: workspace(*)", "type(c_ptr), value :: workspace"),
            ),
            ("SOURCE", source.into()),
            ("DECLARATIONS", kernels.declarations()),
            ("PROGRAMS", functions),
            ("OBJECTS", kernels.symbols().map(|symbol| symbol + ".o").join(" ")),
            ("WEIGHTS", floats(weights.values)),
            ("FOUND_CONSTANTS", floats(arrays.found.iter().flatten().copied())),
            ("HAS_FOUND_CONSTANTS", u8::from(arrays.found.is_some()).to_string()),
            ("OFFSETS", doubles(units.iter().map(|own| own.offset))),
            ("SCALES", doubles(arrays.state.scales())),
            ("CONSTANT_SCALES", doubles(arrays.constants.scales())),
            ("INPUT_SCALES", doubles(arrays.inputs.scales())),
            ("FIXED_VALUES", floats(fixed.clone().chain(fixed))),
            ("FIXED_LEN", (surroundings.len - surroundings.fixed_in_frames).to_string()),
            ("FIELDS", arrays.state.len().to_string()),
            ("DATA_FIELDS", domain.fields.to_string()),
            ("HIDDEN_FIELDS", hidden.to_string()),
            ("CONSTANT_FIELDS", arrays.constants.len().to_string()),
            ("INPUTS", domain.inputs.to_string()),
            ("CONTEXT", arrays.context.to_string()),
            ("HAS_MASK", u8::from(domain.is_masked).to_string()),
            ("CELLS", domain.cells().to_string()),
            ("RANK", domain.rank().to_string()),
            ("GRID", domain.grid.iter().join(", ")),
            ("REVERSED_GRID", domain.grid.iter().rev().join(", ")),
            ("BOUNDARY", system.shown_boundary().join(", ")),
            ("REACH", reach.iter().map(|axis| axis.cells).join(", ")),
            ("REVERSED_REACH", reach.iter().rev().map(|axis| axis.cells).join(", ")),
            ("WRAPS", reach.iter().map(|axis| u8::from(axis.wraps)).join(", ")),
            ("SPACING", doubles(domain.spacing())),
            ("TIME_STEP", format!("{:?}", domain.time_step())),
            ("SIZES", sizes.iter().join(", ")),
            ("WORKSPACE_BYTES", workspace_bytes.to_string()),
            ("WORKSPACE_FLOATS", (workspace_bytes / 4).to_string()),
            ("VERSION", env!("CARGO_PKG_VERSION").into()),
            ("name", name.into()),
            ("NAME", name.to_uppercase()),
            ("AXIS_NAMES", plain(operator.frozen.as_ref().map_or(&[], |frozen| &frozen.axes))),
            ("TIME_UNIT", time_unit.map_or("the data's".into(), |unit| file_name(&unit.to_string()))),
            ("FIELD_NAMES", listed(&arrays.state)),
            ("CONSTANT_NAMES", listed(&arrays.constants)),
            ("INPUT_NAMES", listed(&arrays.inputs)),
            ("JSON_NAMES", serde_json::json!([arrays.state.names, arrays.constants.names]).to_string()),
            ("JSON_INPUT_NAMES", serde_json::json!(arrays.inputs.names).to_string()),
        ];
        blanks.extend(selftest::blanks(operator, domain, &arrays, &theta, &product, start.as_ref())?);
        let conditions = &[("inputs", domain.inputs > 0), ("mask", domain.is_masked), ("hidden", hidden > 0)];
        let device = for_target(include_str!("templates/cpu.h"), include_str!("templates/cuda.h"));
        let device = Filling { blanks: &blanks, conditions }.fill(&device);
        blanks.push(("DEVICE", device));
        let filling = Filling { blanks: &blanks, conditions };
        let templates = [
            (format!("{name}.h"), include_str!("templates/library.h")),
            (format!("{name}.{source}"), include_str!("templates/library.c")),
            (format!("{name}_interface.f90"), include_str!("templates/interface.f90")),
            (format!("{name}.py"), include_str!("templates/module.py.in")),
            ("selftest.c".into(), include_str!("templates/selftest.c")),
            ("Makefile".into(), include_str!("templates/Makefile")),
        ];
        let texts = kernels.sources().map(|(symbol, text)| (format!("{symbol}.{source}"), text));
        let files = texts.chain(templates.map(|(file, template)| (file, filling.fill(template)))).collect();
        Ok(Library { name: name.into(), files, kernels: rate.plan.kernels.len(), workspace_bytes })
    }
}

fn jacobian_product(mut network: Network) -> Result<Plan> {
    network.graph.output(network.result, Output::Result);
    tangent::lower(&mut network.graph, Input::State)
}

/// Floats for the time, the step's length, and what a device needs for its sums.
const SMALL: usize = 1024;
