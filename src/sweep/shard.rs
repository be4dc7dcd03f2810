//! The part of a sweep that one of several processes takes.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shard {
    index: usize,
    count: usize,
}

impl Shard {
    pub const WHOLE: Shard = Shard { index: 0, count: 1 };

    /// Shard N is shard 0, so they may be counted from 0 or from 1.
    pub fn takes(self, run: usize) -> bool {
        run % self.count == self.index % self.count
    }

    pub fn is_one_of_several(self) -> bool {
        self.count > 1
    }

    /// That of this task of a Slurm job array, if it is one.
    pub fn of_job_array(variable: impl Fn(&str) -> Option<String>) -> Result<Option<Shard>> {
        let number = |name: &str| variable(&format!("SLURM_ARRAY_TASK_{name}"))?.parse::<usize>().ok();
        let Some(id) = number("ID") else { return Ok(None) };
        let step = number("STEP").unwrap_or(1).max(1);
        let count = number("COUNT").filter(|&count| count > 0);
        let first = number("MIN").unwrap_or(0);
        let is_even =
            |count: &usize| number("MAX").is_none_or(|last| last.checked_sub(first) == (count - 1).checked_mul(step));
        match count.filter(is_even) {
            Some(count) => Ok(Some(Shard { index: id.saturating_sub(first) / step, count })),
            None => Err(Error::Invalid(
                "this job array's tasks are not one range: say which part is whose with --shard I/N".into(),
            )),
        }
    }
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Shard, Self::Err> {
        let numbers = text.split_once('/').and_then(|(i, n)| i.trim().parse().ok().zip(n.trim().parse().ok()));
        let shard = numbers.map(|(index, count)| Shard { index, count });
        shard
            .filter(|shard| shard.count > 0 && shard.index <= shard.count)
            .ok_or("write it as I/N with I up to N, such as 1/4")
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

#[test]
fn shards_counted_from_0_or_1_take_each_run_once() {
    for first in [0, 1] {
        let shards = [0, 1, 2].map(|index| format!("{}/3", first + index).parse::<Shard>().unwrap());
        assert!((0..10).all(|run| shards.iter().filter(|shard| shard.takes(run)).count() == 1));
    }
}

#[test]
fn a_job_array_gives_a_shard_unless_it_has_gaps() {
    let of = |values: [usize; 5]| {
        let place = |name: &str| ["ID", "MIN", "MAX", "STEP", "COUNT"].iter().position(|own| name.ends_with(own));
        Shard::of_job_array(|name| Some(values[place(name)?].to_string())).ok().flatten()
    };
    assert_eq!(of([3, 1, 4, 1, 4]), Some(Shard { index: 2, count: 4 }));
    assert_eq!(of([14, 10, 14, 2, 3]), Some(Shard { index: 2, count: 3 }));
    assert_eq!(of([7, 1, 7, 1, 3]), None);
}
