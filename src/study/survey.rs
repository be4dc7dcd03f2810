//! What a new system learns of its training data before any update: its scales, its range, and how much it varies.

use itertools::{Itertools, izip};

use super::windows::View;
use crate::Result;
use crate::base::domain::Variation;
use crate::base::metrics::{Mean, rms};
use crate::base::values::Units;
use crate::data::sizes::Size;
use crate::data::splits::{Segment, spread};
use crate::model::System;

/// Frames that a system's statistics are taken from.
const SAMPLED_FRAMES: usize = 64;
/// Extremes are rare, so they are looked for in more frames, up to so many values.
const SEARCHED_VALUES: usize = 8 << 20;
const MOST_SEARCHED_FRAMES: usize = 1024;

/// So many frames from all through `segments`.
fn sampled(segments: &[Segment], count: usize) -> impl Iterator<Item = (&Segment, usize)> {
    (0..count).map(move |index| {
        let segment = &segments[index * segments.len() / count];
        (segment, segment.frames.start + (spread(index + 1) * segment.frames.len() as f64) as usize)
    })
}

pub fn survey(view: View, segments: &[Segment], system: &mut System) -> Result<()> {
    let cells = view.set.description().cells();
    let mut sizes = vec![vec![]; view.fields.len()];
    for (segment, frame) in sampled(segments, SAMPLED_FRAMES) {
        for (sizes, field) in izip!(&mut sizes, view.read(segment.trajectory, frame, 1)?.chunks(cells)) {
            let Units { offset, scale } = Units::of(field);
            sizes.push(Size { mean: offset, deviation: scale });
        }
    }
    let sizes = sizes.iter().map(|frames| Size::pooled(frames)).collect_vec();
    system.statistics = sizes.iter().map(|size| Units { offset: size.mean, scale: size.deviation }).collect();
    system.set_magnitudes(sizes.into_iter().map(Size::magnitude).collect());
    system.variation = Some(variation(view, segments, system)?);

    let trajectories = segments.iter().map(|segment| segment.trajectory).dedup().collect_vec();
    let constants =
        trajectories.iter().step_by(trajectories.len().div_ceil(SAMPLED_FRAMES)).map(|&own| view.constants(own));
    let count = (SEARCHED_VALUES / (cells * view.fields.len())).clamp(SAMPLED_FRAMES, MOST_SEARCHED_FRAMES);
    for (constant, [least, most]) in system.constants.iter_mut().zip(ranges(constants, cells)?) {
        constant.scale = usable(most.max(-least));
    }
    // An input may be at work in few cells and frames, so its largest value would make it look weak.
    let mut squares = vec![Mean::default(); system.inputs.len()];
    for (segment, frame) in sampled(segments, count) {
        let inputs = view.inputs(segment.trajectory, frame, 1)?;
        izip!(&mut squares, inputs.chunks(cells)).for_each(|(square, input)| square.add(Some(rms(input).powi(2))));
    }
    izip!(&mut system.inputs, squares)
        .for_each(|(input, square)| input.scale = usable(square.get().unwrap_or(0.0).sqrt()));
    // A run that decays has its extremes at its start, and one that grows at its end.
    let ends = segments
        .iter()
        .step_by(segments.len().div_ceil(count / 4))
        .flat_map(|own| [(own, own.frames.start), (own, own.frames.end - 1)]);
    let frames = sampled(segments, count).chain(ends).unique_by(|(segment, frame)| (segment.trajectory, *frame));
    system.ranges = ranges(frames.map(|(segment, frame)| view.read(segment.trajectory, frame, 1)), cells)?;
    Ok(())
}

fn usable(scale: f64) -> f64 {
    if (scale as f32).is_normal() { scale } else { 1.0 }
}

/// Each channel's least and greatest value.
fn ranges(frames: impl Iterator<Item = Result<Vec<f32>>>, cells: usize) -> Result<Vec<[f64; 2]>> {
    let mut ranges = vec![];
    for frame in frames {
        let frame = frame?;
        ranges.resize(frame.len() / cells, [f32::MAX, f32::MIN]);
        for (range, channel) in izip!(&mut ranges, frame.chunks(cells)) {
            *range = channel.iter().fold(*range, |[least, most], &value| [least.min(value), most.max(value)]);
        }
    }
    Ok(ranges.into_iter().map(|range| range.map(f64::from)).collect())
}

/// Root mean squares of differences, each over its field's deviation.
fn variation(view: View, segments: &[Segment], system: &System) -> Result<Variation> {
    let grid = view.set.description().grid();
    let cells = grid.iter().product::<usize>();
    let mut along = vec![Mean::default(); grid.len()];
    let mut in_time = Mean::default();
    for (segment, frame) in sampled(segments, SAMPLED_FRAMES).filter(|(segment, _)| segment.frames.len() > 1) {
        let first = frame.min(segment.frames.end - 2);
        let pair = view.read(segment.trajectory, first, 2)?;
        let interval = view.intervals(system.clock.as_ref(), segment.trajectory, first..first + 1)?[0];
        for (field, units) in izip!(pair.chunks(2 * cells), &system.statistics) {
            let square = |differences: Vec<f32>, per: f64| {
                Some((rms(&differences) / (per * units.scale)).powi(2)).filter(|own| own.is_finite())
            };
            in_time.add(square((0..cells).map(|cell| field[cells + cell] - field[cell]).collect(), interval));
            for (axis, mean) in along.iter_mut().enumerate() {
                let step = grid[axis + 1..].iter().product::<usize>();
                let has_next = (0..cells).filter(|cell| cell / step % grid[axis] + 1 < grid[axis]);
                mean.add(square(has_next.map(|cell| field[cell + step] - field[cell]).collect(), 1.0));
            }
        }
    }
    let root = |mean: Mean, least: f64| mean.get().unwrap_or(0.0).sqrt().max(least);
    // Nothing varies more slowly than one radian in the whole domain, if it varies at all.
    let detail = izip!(along, &grid).map(|(mean, &cells)| root(mean, 1.0 / cells as f64)).collect();
    Ok(Variation { detail, pace: root(in_time, 1e-6) })
}
