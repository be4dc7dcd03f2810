//! Sums the ranks' gradients in buckets, each as soon as the backward pass has finished with it.

use std::ops::Range;

use itertools::Itertools;

use super::Ranks;
use crate::Result;
use crate::backend::Backend;

const BUCKETS: usize = 8;
/// Fewer values cross in less time than a sum takes to start. Multiples of it keep buckets aligned.
const LEAST_VALUES: usize = 1 << 14;

pub struct Exchange<B: Backend> {
    link: B::Link,
    /// In the order that every rank sums them, whatever its own batches are.
    buckets: Vec<Range<usize>>,
    started: usize,
}

fn meets(bucket: &Range<usize>, parts: &[Range<usize>]) -> bool {
    parts.iter().any(|part| part.start < bucket.end && bucket.start < part.end)
}

impl<B: Backend> Exchange<B> {
    /// For a gradient of `len` values. `stretches` has what each stretch of a typical backward pass adds to.
    pub fn new(len: usize, stretches: &[Vec<Range<usize>>]) -> Self {
        let size = if B::IS_ASYNCHRONOUS { len.div_ceil(BUCKETS).next_multiple_of(LEAST_VALUES) } else { len };
        let buckets = (0..len).step_by(size).map(|start| start..len.min(start + size));
        let buckets = buckets.sorted_by_key(|bucket| stretches.iter().rposition(|parts| meets(bucket, parts)));
        Exchange { link: B::Link::default(), buckets: buckets.collect(), started: 0 }
    }

    /// Starts on the next buckets, up to the first that holds any of the `unfinished` parts of the gradient.
    pub fn offer(
        &mut self,
        backend: &B,
        gradient: &mut B::Values,
        unfinished: &[Range<usize>],
        ranks: &Ranks,
    ) -> Result<()> {
        while let Some(bucket) = self.buckets.get(self.started).filter(|bucket| !meets(bucket, unfinished)) {
            backend.start_sum(&mut self.link, gradient, bucket.clone(), ranks)?;
            self.started += 1;
        }
        Ok(())
    }

    /// All must have been offered.
    pub fn finish(&mut self, backend: &B, ranks: &Ranks) -> Result<()> {
        self.started = 0;
        backend.finish_sums(&mut self.link, ranks)
    }
}
