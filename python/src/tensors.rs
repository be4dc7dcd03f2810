//! The memory of NumPy's arrays and of DLPack's tensors. All `unsafe` but the operator's call is here.

use std::ffi::c_void;

use discoc::{Floats, Tensor};
use numpy::npyffi::_PyArray_GET_ITEM_DATA;
use numpy::{PyArray1, PyArrayDyn, PyArrayMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::errors::InvalidError;

/// It takes over the values, and copies nothing.
pub fn to_numpy(py: Python, Tensor { shape, values }: Tensor) -> PyResult<Bound<PyArrayDyn<f32>>> {
    PyArray1::from_vec(py, values).reshape(shape)
}

/// The bytes from the first value of an array to the end of its last.
pub struct Bytes {
    _owner: Py<PyUntypedArray>,
    address: usize,
    len: usize,
}

impl Bytes {
    /// With its strides, of which none may be negative.
    pub fn of(array: &Bound<PyUntypedArray>, width: usize) -> PyResult<(Bytes, Vec<usize>)> {
        let axes = || array.shape().iter().zip(array.strides());
        let stride = |(&len, &stride): (&usize, &isize)| usize::try_from(if len > 1 { stride } else { 0 });
        let strides: Vec<usize> = axes().map(stride).collect::<Result<_, _>>()?;
        let reach = array.shape().iter().zip(&strides).map(|(len, stride)| len.saturating_sub(1) * stride);
        let len = if array.shape().contains(&0) { 0 } else { width + reach.sum::<usize>() };
        // SAFETY: the array is alive, so it has its fields.
        let address = unsafe { (*_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data } as usize;
        Ok((Bytes { _owner: array.clone().unbind(), address, len }, strides))
    }
}

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: they lie within the array's one allocation, which NumPy neither frees nor moves while it has an owner.
        // As with NumPy's own functions, the caller must not write to it from another thread meanwhile.
        if self.len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(self.address as *const u8, self.len) } }
    }
}

/// `DLTensor` of `dlpack.h`, with which a `DLManagedTensor` starts.
#[repr(C)]
struct DlTensor {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    ndim: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// In values. Null if it is row-major without gaps.
    strides: *const i64,
    byte_offset: u64,
}

const DL_CPU: i32 = 1;
const DL_CUDA: i32 = 2;
const DL_CUDA_HOST: i32 = 3;
const DL_FLOAT: u8 = 2;

/// Those of a NumPy array or of a DLPack capsule, for as long as that lives. Only an operator on a GPU `reaches_gpu`.
pub fn floats(tensor: Option<&Bound<PyAny>>, reaches_gpu: bool) -> PyResult<Floats> {
    let unfit = || InvalidError::new_err("a tensor must be contiguous and aligned float32 on the operator's device");
    let Some(tensor) = tensor else { return Ok(Floats::default()) };
    let Ok(capsule) = tensor.cast::<PyCapsule>() else {
        let array = tensor.cast::<PyArrayDyn<f32>>().ok().filter(|array| array.is_c_contiguous() && array.is_aligned());
        return array.map(|array| Floats { address: array.data() as usize, len: array.len() }).ok_or_else(unfit);
    };
    // SAFETY: a capsule of this name holds such a tensor. It is only borrowed, so the capsule goes on owning it.
    let tensor = unsafe { capsule.pointer_checked(Some(c"dltensor"))?.cast::<DlTensor>().as_ref() };
    let mut len = 1;
    let mut is_dense = true;
    for axis in (0..tensor.ndim as usize).rev() {
        // SAFETY: each has `ndim` values.
        let size = unsafe { *tensor.shape.add(axis) };
        is_dense &= size == 1 || tensor.strides.is_null() || unsafe { *tensor.strides.add(axis) } == len;
        len *= size;
    }
    let address = tensor.data as usize + tensor.byte_offset as usize;
    let is_reached =
        matches!(tensor.device_type, DL_CPU | DL_CUDA_HOST) || tensor.device_type == DL_CUDA && reaches_gpu;
    let is_float = (tensor.code, tensor.bits, tensor.lanes) == (DL_FLOAT, 32, 1);
    let is_fit = is_reached && is_float && (is_dense || len == 0) && address.is_multiple_of(size_of::<f32>());
    is_fit.then_some(Floats { address, len: len as usize }).ok_or_else(unfit)
}
