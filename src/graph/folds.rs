//! Lets a convolution's gradient fold its own margins. That saves a pass, and keeps rows aligned.

use std::collections::HashMap;

use itertools::{Itertools, izip};

use super::op::{Conv, ConvAxis, Margin, Padding};
use super::plan::{Kernel, Plan, Term, Work};

impl Plan {
    pub(super) fn join_folds(&mut self) {
        let stores = self.kernels.iter().enumerate().filter_map(|(index, own)| Some((own.result.as_ref()?.to, index)));
        let writers: HashMap<_, _> = stores.collect();
        let uses = self.kernels.iter().flat_map(Kernel::tensors).counts();
        let mut joined = HashMap::new();
        for (index, fold) in self.kernels.iter().enumerate() {
            if let Work::Fold { margins, padded } = fold.work
                && let Some(&writer) = writers.get(&padded).filter(|_| uses[&padded] == 2 && !self.accumulates(fold))
                && let Some(both) = join(&self.kernels[writer], fold, margins)
            {
                joined.extend([(writer, None), (index, Some(both))]);
            }
        }
        let kernels = std::mem::take(&mut self.kernels).into_iter().enumerate();
        self.kernels = kernels.filter_map(|(index, own)| joined.remove(&index).unwrap_or(Some(own))).collect();
    }
}

fn join(gradient: &Kernel, fold: &Kernel, margins: [Margin; 3]) -> Option<Kernel> {
    let Work::Conv { conv, input, weights } = &gradient.work else { return None };
    let is_plain = gradient.result.as_ref()?.value.term == Term::Computed && gradient.statistics.is_empty();
    let suits = |(axis, margin, cells): (ConvAxis, Margin, usize)| {
        margin.padding == Padding::Zero || (axis.kernel, axis.dilation, margin.before) == (3, 1, 1) && cells > 1
    };
    let suits = conv.transposed && !conv.is_strided() && izip!(conv.axes, margins, fold.shape.grid()).all(suits);
    let axes =
        [0, 1, 2].map(|axis| ConvAxis { before: conv.axes[axis].before + margins[axis].before, ..conv.axes[axis] });
    (is_plain && suits && input.shape.grid() == fold.shape.grid()).then(|| Kernel {
        work: Work::Conv { conv: Conv { axes, ..*conv }, input: input.clone(), weights: *weights },
        folds: Some(margins),
        flops: gradient.flops,
        ..fold.clone()
    })
}
