//! What data offers a spec besides its fields: constant fields, inputs, sides, a mask and times. A spec takes what it can
//! honour. The rest is an error where the user asked for it, and a notice where only the file says so.

use crate::Result;
use crate::base::sides::{Sides, WALLS};
use crate::data::Dataset;
use crate::graph::Input;
use crate::lang::{Architecture, Spec, ThetaSource};
use crate::model::{Clock, Constant, System};

const RETRAIN: &str = "train on such data: --from keeps the weights that still fit";

/// The data's sides, with the values of these of its fields. Empty if all are walls.
pub fn sides_of(data: &Dataset, fields: &[usize]) -> Vec<Sides> {
    let sides = data.description().sides();
    let is_plain = sides.iter().all(|sides| *sides == WALLS);
    let in_order = |sides: Sides| sides.map(|side| side.for_fields(fields.iter().copied()));
    sides.into_iter().filter(|_| !is_plain).map(in_order).collect()
}

impl System {
    /// A new system, with all that `data` has and `spec` reads. `fields` are the data's field for each of its own.
    pub fn offered(
        self,
        data: &Dataset,
        fields: &[usize],
        spec: &Spec,
        notice: &mut dyn FnMut(String),
    ) -> Result<System> {
        let description = data.description();
        let given = |names: Vec<String>| names.into_iter().map(|name| Constant { name, scale: 1.0 }).collect();
        let offered = System {
            constants: given(description.constant_fields()),
            inputs: given(description.input_fields()),
            ..self
        };
        let mut system = offered.bounded(data, sides_of(data, fields), spec, notice)?;
        let networks = spec.networks(&system.domain(&description.grid())?)?;
        let (parts, architecture) = networks.architecture.as_ref().split();
        let reads = |port| parts.iter().any(|(_, network)| network.reads(port));
        if !system.inputs.is_empty() && !reads(Input::Forcing) {
            let names = description.input_fields().join(", ");
            let hint = "write `u |> with_inputs` in an operator, as `quick` does, or leave out --inputs";
            return Err(spec.fault_in_model(format!("this does not read the inputs ({names})"), hint));
        }
        if !parts.iter().any(|(_, network)| network.reads_constants()) {
            system.constants.clear();
        }
        // A hypernetwork that reads no times gives rates per frame of its context, however far apart those are.
        let is_absolute = reads(Input::PastTimes)
            || networks.has_lead_time()
            || matches!(architecture, Architecture::Ode { theta: ThetaSource::Given, .. });
        system.clock = (is_absolute || data.is_uneven() && !architecture.is_direct()).then(|| Clock::of(data));
        Ok(system)
    }

    /// A known system on `data`, which may have another mask or hold its sides at other values.
    pub fn meeting(
        self,
        data: &Dataset,
        fields: &[usize],
        spec: &Spec,
        notice: &mut dyn FnMut(String),
    ) -> Result<System> {
        let description = data.description();
        let theirs = sides_of(data, fields);
        let [shown, own] = [description.shown_boundary(), self.shown_boundary()].map(|axes| axes.join(","));
        let has_same_axes = self.boundary == description.boundary();
        if !has_same_axes && data.reading.asks_for_sides() {
            let message = format!("`{}` was trained with the boundary {own}, and cannot take {shown}", self.name);
            return Err(spec.fault_in_model(message, RETRAIN));
        }
        let is_stated = description.axes.iter().all(|axis| axis.boundary.is_some());
        let takes_theirs = has_same_axes && is_stated && (data.reading.asks_for_sides() || !self.sides.is_empty());
        if has_same_axes && !takes_theirs && theirs != self.sides {
            notice(format!("the data's boundary is {shown}, but `{}` was trained with {own}: using that", self.name));
        }
        if data.is_uneven() && self.clock.is_none() && !spec.is_frozen {
            notice(format!(
                "{}: its time steps are uneven, but `{}` takes them as equal",
                data.path().display(),
                self.name
            ));
        }
        let sides = if takes_theirs { theirs } else { self.sides.clone() };
        let has_new_mask = description.is_masked && !self.is_masked;
        if sides == self.sides && !has_new_mask {
            return Ok(self);
        }
        let met = self.clone().bounded(data, sides, spec, notice)?;
        if met.weight_shapes(data, spec)? != self.weight_shapes(data, spec)? {
            let change =
                if has_new_mask { "without a mask".into() } else { format!("with the boundary {own}, not {shown}") };
            let message = format!("`{}` was trained {change}, and this needs other weights for the data", self.name);
            return Err(spec.fault_in_model(message, RETRAIN));
        }
        Ok(met)
    }

    /// Of θ's slices and of all stored weights. A spec may choose its layers by the sides and the mask.
    fn weight_shapes(&self, data: &Dataset, spec: &Spec) -> Result<Vec<Vec<usize>>> {
        let networks = spec.networks(&self.domain(&data.description().grid())?)?;
        let mut shapes: Vec<_> = networks.layout.0.iter().map(|slice| slice.shape.clone()).collect();
        shapes.extend(networks.into_parts().into_iter().flat_map(|(_, network)| network.weights).map(|own| own.shape));
        Ok(shapes)
    }

    fn bounded(self, data: &Dataset, sides: Vec<Sides>, spec: &Spec, notice: &mut dyn FnMut(String)) -> Result<System> {
        let mut system = System { sides, is_masked: self.is_masked || data.description().is_masked, ..self };
        let domain = system.domain(&data.description().grid())?;
        let oversights = spec.networks(&domain)?.into_parts().swap_remove(0).1.oversights;
        match oversights.sides {
            Some(fault) if data.reading.asks_for_sides() => return Err(spec.error(vec![fault])),
            Some(fault) => {
                notice(format!("{}: {}, so the file's sides are taken as walls", spec.place_of(&fault), fault.message));
                system.sides.clear();
            }
            None => {}
        }
        if let Some(fault) = oversights.mask {
            notice(format!("{}: {}, and finds the fields' mean or 0 there", spec.place_of(&fault), fault.message));
        }
        Ok(system)
    }
}
