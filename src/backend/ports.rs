//! What a program is given when it runs.

use std::borrow::Cow;

use strum::EnumCount;

use super::Backend;
use crate::graph::{Input, Output};

/// Which kernels to run. A backward pass needs the inputs and the workspace of its forward pass.
#[derive(Clone, Copy)]
pub enum Pass {
    Forward,
    Backward,
    Both,
    /// One of the consecutive parts of the backward pass. See [`Backend::stretches`].
    Stretch(usize),
}

impl Pass {
    /// Its part of `steps`, of which the first `forward` are the forward pass and the rest one stretch.
    pub(super) fn of<T>(self, steps: &[T], forward: usize) -> &[T] {
        match self {
            Pass::Forward => &steps[..forward],
            Pass::Backward | Pass::Stretch(_) => &steps[forward..],
            Pass::Both => steps,
        }
    }
}

/// Whose sums a program adds its weights' gradients to.
#[derive(Clone, Copy, PartialEq)]
pub enum Sums {
    /// Only such a program heeds step controls: on a GPU it is all kernels of our own.
    OfEachSample,
    /// On a GPU, its large linear layers at one position go to cuBLAS.
    OfTheBatch,
}

/// One batch's buffers. Those that a pass does not use may be left out.
pub struct Ports<'a, B: Backend> {
    pub(super) inputs: [Option<&'a B::Values>; Input::COUNT],
    pub(super) outputs: [Option<&'a mut B::Values>; Output::COUNT],
}

impl<'a, B: Backend> Ports<'a, B> {
    pub fn new(port: Input, values: &'a B::Values) -> Self {
        Ports { inputs: Default::default(), outputs: Default::default() }.reading(port, values)
    }

    pub fn reading(mut self, port: Input, values: &'a B::Values) -> Self {
        self.inputs[port as usize] = Some(values);
        self
    }

    pub fn writing(mut self, port: Output, values: &'a mut B::Values) -> Self {
        self.outputs[port as usize] = Some(values);
        self
    }

    pub fn within(self, workspace: &'a mut B::Workspace) -> Call<'a, B> {
        Call { ports: self, workspace, controls: None, has_same_parameters: false }
    }
}

/// One batch's run of a program.
pub struct Call<'a, B: Backend> {
    pub ports: Ports<'a, B>,
    pub workspace: &'a mut B::Workspace,
    pub controls: Option<&'a B::Controls>,
    /// Whether θ, the weights and the constants are those of each earlier call that said so, since the workspace was
    /// lent. What follows from them alone need then not be computed again.
    pub has_same_parameters: bool,
}

/// What all batches of a run have in common.
pub struct Shared<'a, B: Backend> {
    pub weights: &'a [Cow<'a, B::Values>],
    /// Gradients are added to these.
    pub sums: Option<&'a mut B::Values>,
}

impl<'a, B: Backend> Shared<'a, B> {
    pub fn weights(weights: &'a [Cow<'a, B::Values>]) -> Self {
        Shared { weights, sums: None }
    }
}
