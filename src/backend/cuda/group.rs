//! Kernels that share a launch: each has a range of its blocks, and a namespace in its source.

use std::cmp::Reverse;
use std::fmt::Write;

use itertools::Itertools;

use super::Cuda;
use super::emit::Unit;
use super::schedule::Of;
use crate::backend::source::Dialect;

/// Each has a ticket of its own.
pub const MOST_MEMBERS: usize = 64;
/// A launch has 4 KB of parameters: these, the tickets and the mask, at 16 bytes each.
const MOST_ROWS: usize = 254;
/// More would be slow to compile, and crowd the cache of instructions.
const MOST_SOURCES: usize = 12;

/// Members with the same source are together, and it is compiled once.
pub struct Group(Vec<Vec<Of<Unit>>>);

impl Group {
    pub fn alone(member: Of<Unit>) -> Group {
        Group(vec![vec![member]])
    }

    /// The fewest groups that hold kernels which do not need each other.
    pub fn all_of(mut members: Vec<Of<Unit>>) -> Vec<Group> {
        // Blocks start in order, so the longest go first and the short ones fill the gaps.
        let weight = |unit: &Unit| Reverse(unit.cost.flops / unit.size.blocks as u64);
        members.sort_by(|Of { step: a, .. }, Of { step: b, .. }| (weight(a), &a.text).cmp(&(weight(b), &b.text)));
        let mut groups: Vec<Group> = vec![];
        for member in members {
            match groups.last_mut().filter(|group| group.has_room_for(&member.step)) {
                None => groups.push(Group::alone(member)),
                Some(Group(kinds)) => match kinds.last_mut().filter(|copies| copies[0].step.text == member.step.text) {
                    Some(copies) => copies.push(member),
                    None => kinds.push(vec![member]),
                },
            }
        }
        groups
    }

    fn has_room_for(&self, unit: &Unit) -> bool {
        let is_new = self.units().last().is_none_or(|last| last.text != unit.text);
        let rows: usize = self.units().chain([unit]).map(|own| own.args.len() + 1).sum();
        self.units().count() < MOST_MEMBERS && rows <= MOST_ROWS && self.0.len() + usize::from(is_new) <= MOST_SOURCES
    }

    /// In the order of their blocks and their parameters.
    pub fn members(&self) -> impl Iterator<Item = &Of<Unit>> {
        self.0.iter().flatten()
    }

    pub fn units(&self) -> impl Iterator<Item = &Unit> {
        self.members().map(|member| &member.step)
    }

    /// For each sample.
    pub fn blocks(&self) -> usize {
        self.units().map(|unit| unit.size.blocks).sum()
    }

    pub fn threads(&self) -> usize {
        self.units().map(|unit| unit.size.threads).max().unwrap_or(0)
    }

    pub fn shared_floats(&self) -> usize {
        self.units().map(|unit| unit.size.shared).fold(1, usize::max)
    }

    /// Its kernel `run` takes each member's tensors and scratch, then the tickets and the mask.
    pub fn source(&self) -> String {
        let mut text = format!("#define THREADS {}\n", self.threads());
        Cuda::include(&mut text, "expressions.cuh");
        let mut serving = String::new();
        let [mut block, mut row, mut ticket] = [0; 3];
        for (index, copies) in self.0.iter().enumerate() {
            let unit = &copies[0].step;
            _ = writeln!(text, "namespace kernel{index} {{\n\n{}}}", unit.text);
            let defined = unit.text.lines().filter_map(|line| line.strip_prefix("#define ")?.split([' ', '(']).next());
            text.extend(defined.unique().map(|name| format!("#undef {name}\n")));
            _ = writeln!(serving, "    SERVE(kernel{index}, {block}, {row}, {ticket}, {})", copies.len());
            block += copies.len() * unit.size.blocks;
            row += copies.len() * (unit.args.len() + 1);
            ticket += copies.len();
        }
        _ = writeln!(
            text,
            "\nstruct Launch {{\n    Rows rows[{row}], tickets, mask;\n}};\n\n\
             KERNEL run(const Launch launch) {{\n    \
             if (!takes_part(launch.mask)) return;\n    \
             __shared__ __align__(16) float shared[{}];\n{serving}}}",
            self.shared_floats()
        );
        text
    }
}

impl std::fmt::Display for Group {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let templates = self.units().map(|unit| unit.template).dedup_with_count();
        let mut counted =
            templates.map(|(count, name)| if count > 1 { format!("{count} {name}") } else { name.into() });
        write!(f, "{} <<<{}, {}>>>", counted.join(" + "), self.blocks(), self.threads())
    }
}
