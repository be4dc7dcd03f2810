//! Finds each weight of `disco.disco` among the authors' tensors.

use std::collections::HashMap;
use std::ops::Range;

use itertools::Itertools;

use super::checkpoint::Checkpoint;
use crate::graph::weights::{Layout, Slice};
use crate::model::System;
use crate::{Error, Result};

pub struct Translator<'a> {
    checkpoint: &'a Checkpoint,
    system: &'a System,
    layout: &'a Layout,
    /// For each slice of θ, the authors' projection to it and its rows there.
    rows: HashMap<&'a str, (String, Range<usize>)>,
}

fn is_bottom(slice: &Slice) -> bool {
    matches!(&*slice.name, "expand" | "shrink")
}

/// Where each of these slices lies when they are laid end to end.
fn end_to_end<'a>(slices: impl IntoIterator<Item = &'a Slice>) -> Vec<(&'a Slice, Range<usize>)> {
    let mut end = 0;
    let place = |slice: &'a Slice| {
        end += slice.range().len();
        (slice, end - slice.range().len()..end)
    };
    slices.into_iter().map(place).collect()
}

impl<'a> Translator<'a> {
    pub fn new(checkpoint: &'a Checkpoint, system: &'a System, layout: &'a Layout) -> Result<Translator<'a>> {
        let projection = |slice: &&Slice| match &*slice.name {
            "lift" | "project" => format!("param_gen_channels.{}", system.name),
            _ if is_bottom(slice) => "param_gen_adim".into(),
            _ => format!("param_gen_dim.{}", system.rank()),
        };
        let mut rows = HashMap::new();
        let groups = layout.0.iter().into_group_map_by(projection);
        for (projection, slices) in groups.into_iter().sorted_by_key(|(_, slices)| slices[0].offset) {
            let (placed, found) = (end_to_end(slices), checkpoint.extent(&format!("{projection}.bias"), 0)?);
            if let Some((last, needed)) = placed.last().filter(|(_, range)| range.end != found) {
                let first = placed.iter().find(|(_, range)| range.end > found).map_or(last, |(slice, _)| slice);
                return Err(checkpoint.fault(format!(
                    "the weights do not fit the layout: `{projection}` gives {found} values, not {}; the first slice that differs is `{}` {:?}",
                    needed.end, first.name, first.shape
                )));
            }
            rows.extend(placed.into_iter().map(|(slice, range)| (&*slice.name, (projection.clone(), range))));
        }
        Ok(Translator { checkpoint, system, layout, rows })
    }

    fn unknown(&self, name: &str) -> Error {
        self.checkpoint.fault(format!("the checkpoint has nothing for `{name}`"))
    }

    fn whole(&self, name: &str) -> Result<Vec<f32>> {
        Ok(self.checkpoint.values(name)?.to_vec())
    }

    /// One field's embedding.
    pub fn column(&self, column: usize) -> Result<Vec<f32>> {
        let bank = self.checkpoint.extent("hpnn.adapter.linear.weight", 1)?;
        if column >= bank {
            return Err(self
                .checkpoint
                .fault(format!("`{}` needs field column {column}, but there are {bank}", self.system.name)));
        }
        Ok(self.checkpoint.values("hpnn.adapter.linear.weight")?.iter().skip(column).step_by(bank).copied().collect())
    }

    pub fn head(&self, name: &str) -> Result<Vec<f32>> {
        match name {
            "first" => self.whole("param_gen_common.0.weight"),
            "first.bias" => self.whole("param_gen_common.0.bias"),
            "second" => self.whole("param_gen_common.2.weight"),
            "second.bias" => self.whole("param_gen_common.2.bias"),
            "theta:bound" => self.bounds(),
            _ => {
                let (slice, kind) = name
                    .strip_prefix("theta.")
                    .and_then(|rest| rest.split_once(':'))
                    .ok_or_else(|| self.unknown(name))?;
                let (projection, rows) = self.rows.get(slice).ok_or_else(|| self.unknown(name))?;
                let values = self.checkpoint.values(&format!("{projection}.{kind}"))?;
                let row = values.len() / self.checkpoint.extent(&format!("{projection}.bias"), 0)?;
                Ok(values[rows.start * row..rows.end * row].to_vec())
            }
        }
    }

    /// The authors' θ has the bottom's slices after the up path's, just before the last two.
    fn bounds(&self) -> Result<Vec<f32>> {
        let stored = self.checkpoint.values(&format!("theta_norm_{}", self.system.name))?;
        if let Some(misfit) = self.layout.misfit(stored.len()) {
            return Err(self.checkpoint.fault(misfit));
        }
        let theirs = self
            .layout
            .0
            .iter()
            .sorted_by_key(|slice| (matches!(&*slice.name, "refine" | "project"), is_bottom(slice)));
        let ours = end_to_end(theirs).into_iter().sorted_by_key(|(slice, _)| slice.offset);
        Ok(ours.flat_map(|(_, range)| &stored[range]).copied().collect())
    }

    pub fn hypernetwork(&self, name: &str) -> Result<Vec<f32>> {
        let numbered = |part: &str, stem: &str| part.strip_prefix(stem).and_then(|number| number.parse::<usize>().ok());
        match &name.split('.').collect_vec()[..] {
            ["embed", _, "bias"] => self.whole("hpnn.adapter.linear.bias"),
            [encoder, stage, rest @ ..]
                if let (Some(rank), Some(stage)) = (numbered(encoder, "encoder"), numbered(stage, "stage")) =>
            {
                self.whole(&format!("hpnn.encoder.{rank}.encoder.{}.weight", 3 * stage + usize::from(rest != ["conv"])))
            }
            [layer, branch, rest @ ..] if let Some(index) = numbered(layer, "layer") => {
                let block = format!("hpnn.blocks.{index}.{}", if *branch == "time" { "temporal" } else { "spatial" });
                let tensor = |theirs: &str| self.whole(&format!("{block}.{theirs}"));
                match (*branch, rest) {
                    ("time", ["scale", _]) => tensor("gamma"),
                    ("space", ["scale", _]) => tensor("gamma_att"),
                    ("mlp", ["scale", _]) => tensor("gamma_mlp"),
                    ("mlp", ["after", _]) => tensor("mlp_norm.weight"),
                    (_, ["before", _]) => tensor("norm1.weight"),
                    (_, ["after", _]) => tensor("norm2.weight"),
                    (_, ["out", kind @ ..]) => tensor(&format!("output_head.{}", weight_or_bias(kind))),
                    (_, ["expand", kind @ ..]) => tensor(&format!("mlp.fc1.{}", weight_or_bias(kind))),
                    (_, ["shrink", kind @ ..]) => tensor(&format!("mlp.fc2.{}", weight_or_bias(kind))),
                    ("space", [axis, rest @ ..]) if let Some(axis) = numbered(axis, "axis") => {
                        let modules = ["input_heads", "qnorms", "knorms", "rel_pos_biases"];
                        self.attention(modules.map(|module| format!("{block}.{module}.{axis}")), rest)
                    }
                    _ => self.attention(
                        ["input_head", "qnorm", "knorm", "rel_pos_bias"].map(|module| format!("{block}.{module}")),
                        rest,
                    ),
                }
            }
            _ => Err(self.unknown(name)),
        }
    }

    fn attention(&self, [qkv, query_norm, key_norm, position]: [String; 4], name: &[&str]) -> Result<Vec<f32>> {
        let position = format!("{position}.relative_attention_bias.weight");
        match name {
            ["position"] => self.whole(&position),
            ["query_norm", kind @ ..] => self.whole(&format!("{query_norm}.{}", weight_or_bias(kind))),
            ["key_norm", kind @ ..] => self.whole(&format!("{key_norm}.{}", weight_or_bias(kind))),
            [role, kind @ ..] if let Some(role) = ["query", "key", "value"].iter().position(|known| known == role) => {
                // Their one projection has each head's queries, keys and values together.
                let joined = self.checkpoint.values(&format!("{qkv}.{}", weight_or_bias(kind)))?;
                let part = (joined.len() / (3 * self.checkpoint.extent(&position, 1)?)).max(1);
                Ok(joined.chunks(part).skip(role).step_by(3).flatten().copied().collect())
            }
            _ => Err(self.unknown(&name.join("."))),
        }
    }
}

fn weight_or_bias(ending: &[&str]) -> &'static str {
    if ending == ["bias"] { "bias" } else { "weight" }
}
