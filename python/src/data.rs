//! Data in files or in NumPy's arrays.

use std::collections::HashMap;
use std::path::PathBuf;

use numpy::{PyArrayDescrMethods, PyArrayDyn, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;

use crate::errors::guarded;
use crate::tensors::{Bytes, to_numpy};
use crate::threads::{Run, Stop};

/// Each option's name, and its value as the command line takes it.
pub type Options = Vec<(String, String)>;

/// A report's text and its JSON.
pub type Texts = (String, String);

pub fn texts(report: &discoc::Report) -> Texts {
    (report.to_string(), report.json())
}

#[derive(FromPyObject)]
enum Attribute {
    Text(String),
    Numbers(Vec<f64>),
}

#[pyclass(frozen, module = "discoc._native")]
pub struct Array(discoc::Array);

#[pymethods]
impl Array {
    #[new]
    fn new(
        name: &str,
        values: &Bound<PyUntypedArray>,
        dimensions: Option<Vec<String>>,
        attributes: HashMap<String, Attribute>,
        labels: HashMap<String, Vec<String>>,
    ) -> PyResult<Array> {
        let dtype: String = values.dtype().getattr("str")?.extract()?;
        let (bytes, strides) = Bytes::of(values, values.dtype().itemsize())?;
        guarded(|| {
            let array = discoc::Array::new(name, bytes, &dtype, values.shape(), &strides)?;
            let array = dimensions.iter().try_fold(array, |array, names| array.with_dimensions(names))?;
            let array =
                labels.into_iter().fold(array, |array, (dimension, names)| array.with_labels(&dimension, names));
            Ok(Array(attributes.iter().fold(array, |array, (name, attribute)| match attribute {
                Attribute::Text(text) => array.with_text(name, text),
                Attribute::Numbers(numbers) => array.with_numbers(name, numbers),
            })))
        })
    }
}

#[pyclass(frozen, from_py_object, module = "discoc._native")]
#[derive(Clone)]
pub struct Data(pub discoc::Data);

#[pymethods]
impl Data {
    #[new]
    fn new(paths: Vec<PathBuf>, arrays: Vec<PyRef<Array>>, options: Options) -> PyResult<Data> {
        guarded(|| {
            let data = match arrays.is_empty() {
                true => discoc::Data::files(paths),
                false => discoc::Data::arrays(arrays.iter().map(|array| array.0.clone()))?,
            };
            options.iter().try_fold(data, |data, (name, value)| data.set(name, value)).map(Data)
        })
    }

    fn read<'py>(&self, py: Python<'py>, run: Run) -> PyResult<Bound<'py, PyArrayDyn<f32>>> {
        let data = self.0.clone();
        to_numpy(py, run.watch(py, Stop::Discarding, move |runtime| runtime.read_all(&data))?)
    }

    fn inspect(&self, py: Python, run: Run) -> PyResult<Texts> {
        let data = self.0.clone();
        run.watch(py, Stop::Discarding, move |runtime| Ok(texts(&runtime.inspect(&data, false)?)))
    }
}
