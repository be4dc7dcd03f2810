//! Looks for a domain that suits a spec which was given none.

use itertools::Itertools;

use super::{Spec, eval};
use crate::Result;
use crate::base::diagnostic::Diagnostic;
use crate::base::domain::{Boundary, Domain};

/// It goes a domain at a time, so that an editor is not kept waiting.
pub struct Search {
    untried: std::vec::IntoIter<Domain>,
    first: Option<Choice>,
}

/// The first domain that suits the spec or, if none does, the first of all.
pub struct Choice {
    pub domain: Domain,
    pub faults: Vec<Diagnostic>,
    pub is_first: bool,
}

impl Search {
    pub fn new(spec: &Spec) -> Search {
        let may_read_constants =
            spec.modules.files.iter().any(|file| !file.is_library && file.text.contains("constant"));
        let domains = usual_domains(if may_read_constants { 3 } else { 0 });
        Search { untried: domains.collect_vec().into_iter(), first: None }
    }

    /// None until the search has ended.
    pub fn step(&mut self, spec: &Spec) -> Result<Option<Choice>> {
        let Some(mut domain) = self.untried.next() else { return Ok(self.first.take()) };
        let faults_on = |domain: &Domain| eval::networks(spec, domain).err().unwrap_or_default();
        let mut faults = faults_on(&domain);
        if faults.iter().any(|fault| fault.grid.is_some()) {
            domain = spec.enlarged_to_fit(&domain)?;
            faults = faults_on(&domain);
        }
        if faults.is_empty() {
            return Ok(Some(Choice { domain, faults, is_first: self.first.is_none() }));
        }
        let is_runaway = faults.iter().any(|fault| fault.hint.contains(eval::RUNAWAY));
        note_domain(&mut faults, &domain);
        self.first.get_or_insert(Choice { domain, faults, is_first: true });
        Ok(self.first.take_if(|_| is_runaway))
    }
}

pub fn most_usual_domain() -> Domain {
    usual_domains(0).next().expect("they are all valid")
}

/// Large ones, the most usual first.
fn usual_domains(most_constants: usize) -> impl Iterator<Item = Domain> {
    let grids: [&[usize]; 3] = [&[128, 128], &[1024], &[64, 64, 64]];
    itertools::iproduct!(0..=most_constants, [2, 1, 3, 4], [Boundary::Wall, Boundary::Periodic], grids).flat_map(
        |(constants, fields, boundary, grid)| Domain::new(grid, fields, &[boundary])?.with_constants(constants),
    )
}

pub fn note_domain(faults: &mut [Diagnostic], domain: &Domain) {
    faults.iter_mut().for_each(|fault| fault.notes.push(format!("checked on {domain}")));
}
