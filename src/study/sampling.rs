//! Where a model meets data: its grid, its cell sizes and its time step there.

use itertools::{Itertools, izip};

use crate::Result;
use crate::backend::Device;
use crate::base::domain::Domain;
use crate::base::time::TimeUnit;
use crate::data::{Dataset, Description};
use crate::fit::attach_adapter;
use crate::model::{Clock, Constant, Frozen, Model, Predictor, System};

impl System {
    pub fn domain_in(&self, data: &Dataset) -> Result<Domain> {
        let domain = data.sampled(self.domain(&data.description().grid())?)?;
        let time_step = domain.time_step() * TimeUnit::ratio(data.time_unit(), self.time_unit());
        domain.clone().with_steps(&domain.spacing(), time_step)
    }

    /// The channel of each of its constant fields, or the name of one that the data lacks.
    pub fn find_constants(&self, data: &Description) -> Result<Vec<usize>, &str> {
        find(&self.constants, &data.constant_fields(), data.fields().len())
    }

    /// The same for its inputs.
    pub fn find_inputs(&self, data: &Description) -> Result<Vec<usize>, &str> {
        find(&self.inputs, &data.input_fields(), data.fields().len() + data.constant_fields().len())
    }
}

fn find<'a>(wanted: &'a [Constant], names: &[String], first: usize) -> Result<Vec<usize>, &'a str> {
    let place = |own: &Constant| names.iter().position(|name| *name == own.name).map(|place| first + place);
    wanted.iter().map(|own| place(own).ok_or(&*own.name)).collect()
}

impl Clock {
    pub fn of(data: &Dataset) -> Clock {
        let has_times = data.time_step().is_some();
        Clock {
            time_step: data.frame_interval(),
            has_times,
            time_unit: data.time_unit().filter(|_| has_times).cloned(),
        }
    }

    /// How many of its frames pass in so much of the data's time.
    pub fn frames_in(&self, time: f64, data: &Dataset) -> f64 {
        let frames = time * TimeUnit::ratio(data.time_unit(), self.time_unit.as_ref()) / self.time_step;
        // Files round their times.
        if (frames / frames.round() - 1.0).abs() < 1e-3 && !data.is_uneven() { frames.round() } else { frames }
    }
}

impl Frozen {
    pub fn clock(&self) -> Clock {
        Clock { time_step: self.time_step, has_times: self.has_times, time_unit: self.time_unit.clone() }
    }
}

impl Model {
    /// Where `system` meets `data`. The rates of a frozen operator, or of a system with a clock, stay per its own time step.
    pub fn domain_in(&self, system: &System, data: &Dataset) -> Result<Domain> {
        let domain = system.domain_in(data)?;
        match &self.frozen {
            Some(frozen) => {
                // What was found per cell stays so, and data without coordinates is taken to have the same cells.
                let is_per_cell = |axis| system.readings.iter().any(|known| known.lacks_cell_size(axis));
                let spacing = izip!(0.., &data.description().axes, &frozen.spacing)
                    .map(|(index, axis, &found)| axis.cell_size().filter(|_| !is_per_cell(index)).unwrap_or(found));
                domain.clone().with_steps(&spacing.collect_vec(), frozen.time_step)
            }
            None => match self.clock(system, data) {
                Some(clock) => domain.clone().with_steps(&domain.spacing(), clock.time_step),
                None => Ok(domain),
            },
        }
    }

    /// Its own, if it has one that can be compared with the times of `data`.
    pub fn clock(&self, system: &System, data: &Dataset) -> Option<Clock> {
        let clock = self.frozen.as_ref().map(Frozen::clock).or(system.clock.clone());
        clock.filter(|clock| clock.has_times == data.time_step().is_some())
    }
}

impl Predictor {
    pub fn on(device: &Device, model: &Model, system: &System, data: &Dataset) -> Result<Predictor> {
        let mut predictor = Predictor::new(device, &model.spec, system, model.domain_in(system, data)?)?;
        predictor.clock = model.clock(system, data);
        attach_adapter(device, model, &model.spec, system, &mut predictor)?;
        Ok(predictor)
    }
}
