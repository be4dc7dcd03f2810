//! Emits, caches, loads and runs the kernels of a plan. Knows nothing of DISCO.

pub mod cpu;
mod expr;
#[cfg(test)]
mod tests;

/// One sample's buffers, by slot.
pub struct Sample<'a> {
    pub inputs: Vec<&'a [f32]>,
    pub outputs: Vec<&'a mut [f32]>,
}

/// A zeroed buffer, or an error where an abort would otherwise be.
pub fn zeros<T: bytemuck::Zeroable>(len: usize) -> crate::Result<Vec<T>> {
    bytemuck::allocation::try_zeroed_vec(len).map_err(|()| {
        let gigabytes = len as f64 * size_of::<T>() as f64 / 1e9;
        crate::Error::Limit(format!("not enough memory for a buffer of {gigabytes:.1} GB"))
    })
}
