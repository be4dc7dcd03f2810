//! The buffers that a caller gives a program for each sample, by what they hold.

use strum::{Display, EnumCount, VariantArray};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumCount, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Input {
    /// One frame, which the operator or the loss acts on.
    State,
    /// The context, which a hypernetwork or `next` reads.
    Frames,
    /// What a head reads: a hypernetwork's result, or a fitted code.
    Token,
    Theta,
    /// The operator's time, and then the length of the solver's step. For `next`, the time to the frame that it predicts.
    Time,
    /// All that is constant in time. See [`Surroundings`](crate::base::domain::Surroundings).
    Constants,
    /// The inputs in each frame of the context.
    PastInputs,
    /// The time of each frame of the context.
    PastTimes,
    /// Each input at the time 0, and then how much each changes in a unit of time.
    Forcing,
    /// A factor for each `drop_path`.
    Paths,
    /// The frame that a loss compares the state with, and then 1 for each of its values that is not missing.
    Target,
    /// What a backward pass pulls back from the result.
    Cotangent,
    /// The direction that a [tangent](super::tangent) pushes forward, laid out as the input that it moves.
    Tangent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumCount)]
#[strum(serialize_all = "lowercase")]
pub enum Output {
    Result,
    /// That of the input which [`Differentiate`](super::Differentiate) names.
    Gradient,
}
