//! Arrays on disk, in HDF5 or NumPy's format, whatever the layout around them.

pub mod array;
pub mod h5;
pub mod handles;
pub mod npy;
