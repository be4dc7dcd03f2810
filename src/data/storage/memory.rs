//! The caller's own arrays, which are read where they lie.

use std::fmt;
use std::sync::Arc;

use itertools::{Itertools, izip};

use super::attributes::Attribute;
use super::catalogue::{Catalogue, Entry};
use super::numpy::Element;
use super::packing::Packing;
use super::raw::{Address, Raw, dense_strides};
use super::values::{Storage, Values};
use crate::base::tensors::Tensor;
use crate::{Error, Result};

/// With a dimension's name after it, the attribute that has the names of the places along it.
pub const LABELS: &str = "discoc_labels:";

/// The real or the imaginary part of an [`Array`].
#[derive(Clone)]
pub struct InMemory {
    pub name: String,
    pub bytes: Arc<dyn AsRef<[u8]> + Send + Sync>,
    pub raw: Raw,
    pub is_imaginary: bool,
}

/// Numbers of any type and in any order, for [`Data::arrays`](crate::Data::arrays). They are never copied as a whole.
#[derive(Clone)]
pub struct Array(Entry);

struct Floats(Vec<f32>);

impl AsRef<[u8]> for Floats {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

impl Array {
    /// `dtype` is as NumPy writes it, such as `<f4` or `>c16`. `strides` are the bytes from one value to the next along each axis.
    ///
    /// ```
    /// use discoc::{Array, Data, Runtime};
    ///
    /// let columns: Vec<u8> = vec![1, 4, 2, 5, 3, 6];
    /// let data = Data::arrays([Array::new("u", columns, "|u1", &[2, 3], &[1, 2])?])?.set("axes", "time,x")?;
    /// assert_eq!(Runtime::default().read(&data, 0)?.values, [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
    /// # Ok::<(), discoc::Error>(())
    /// ```
    pub fn new(
        name: &str,
        bytes: impl AsRef<[u8]> + Send + Sync + 'static,
        dtype: &str,
        shape: &[usize],
        strides: &[usize],
    ) -> Result<Array> {
        let invalid = |cause: &dyn fmt::Display| Error::Invalid(format!("the array `{name}` cannot be read: {cause}"));
        let element = Element::parse(dtype).map_err(|fault| invalid(&fault))?;
        let Element { kind, is_big_endian, is_complex, .. } = element;
        if shape.len() != strides.len()
            || izip!(shape, strides).any(|(&len, &stride)| len > 1 && stride < element.width())
        {
            return Err(invalid(&format!(
                "its strides are {strides:?}, but each axis needs one of a whole value or more"
            )));
        }
        let raw =
            |start: usize| Raw { start: Address::in_file(start as u64), kind, is_big_endian, strides: strides.into() };
        let needed = raw(0).extent(shape).saturating_add((element.width() - kind.width()) as u64);
        let held = bytes.as_ref().len();
        if needed > held as u64 && !shape.contains(&0) {
            return Err(invalid(&format!("its shape {shape:?} takes {needed} bytes, but it has {held}")));
        }
        let bytes = Arc::new(bytes);
        let part = |is_imaginary: bool| {
            let raw = raw(usize::from(is_imaginary) * kind.width());
            let storage = Storage::Memory(InMemory { name: name.into(), bytes: bytes.clone(), raw, is_imaginary });
            Values { shape: shape.into(), storage, packing: None }
        };
        let array = Array(Entry::new(name, part(false), is_complex.then(|| part(true))));
        Ok(element.units.iter().fold(array, |array, units| array.with_text("units", units)))
    }

    pub(crate) fn of(Tensor { shape, values }: Tensor) -> Result<Array> {
        let dtype = if cfg!(target_endian = "big") { ">f4" } else { "<f4" };
        Array::new("u", Floats(values), dtype, &shape, &dense_strides(&shape, size_of::<f32>(), false))
    }

    /// With a name for each axis, as a NetCDF variable has. An array with the name of its one dimension holds coordinates.
    pub fn with_dimensions(mut self, names: &[impl ToString]) -> Result<Array> {
        if names.len() != self.0.shape().len() {
            return Err(Error::Invalid(format!("the array {self:?} cannot have {} dimensions", names.len())));
        }
        self.0.dimensions = names.iter().map(|name| Some(name.to_string())).collect();
        Ok(self)
    }

    /// With a name for each of the fields that it holds along a dimension.
    pub fn with_labels(self, dimension: &str, labels: Vec<String>) -> Array {
        self.with(format!("{LABELS}{dimension}"), Attribute::Texts(labels))
    }

    /// With an attribute such as `units`, `calendar` or `boundary`.
    pub fn with_text(self, attribute: &str, text: &str) -> Array {
        self.with(attribute.into(), Attribute::Texts(vec![text.into()]))
    }

    /// With an attribute such as `_FillValue` or `scale_factor`.
    pub fn with_numbers(self, attribute: &str, values: &[f64]) -> Array {
        let are_floats = values.iter().any(|value| value.fract() != 0.0);
        self.with(attribute.into(), Attribute::Numbers { values: values.into(), are_floats })
    }

    fn with(mut self, name: String, attribute: Attribute) -> Array {
        self.0.attributes.0.insert(name, attribute);
        self
    }

    pub(crate) fn name(&self) -> &str {
        &self.0.name
    }

    pub(crate) fn has_dimensions(&self) -> bool {
        self.0.dimensions.iter().any(Option::is_some)
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "`{}` of shape {:?}", self.0.name, self.0.shape())
    }
}

/// As if they had been saved: as NetCDF if they name their dimensions, and otherwise by NumPy.
pub fn catalogue(arrays: &[Array]) -> Catalogue {
    let mut entries = arrays.iter().map(|array| array.0.clone()).collect_vec();
    if !arrays.iter().any(Array::has_dimensions) {
        return Catalogue::sorted(entries);
    }
    for Entry { real, attributes, .. } in &mut entries {
        if let Storage::Memory(InMemory { raw, .. }) = &real.storage {
            real.packing = Packing::of(attributes, raw.kind, true);
        }
    }
    Catalogue { entries, ..Catalogue::default() }
}

#[test]
fn an_array_that_would_be_read_beyond_its_bytes_or_across_its_values_is_refused() {
    let is_taken =
        |dtype, shape: &[usize], strides: &[usize]| Array::new("u", [0u8; 24], dtype, shape, strides).is_ok();
    assert!(
        is_taken("<f4", &[2, 3], &[12, 4]) && is_taken("<c8", &[3, 1], &[8, 0]) && is_taken("<f8", &[0, 9], &[72, 8])
    );
    assert!(!is_taken("<f4", &[2, 3], &[16, 4]));
    assert!(!is_taken("<c8", &[2], &[20]));
    assert!(!is_taken("<f4", &[2, 3], &[0, 4]));
    assert!(!is_taken("<f4", &[2, 3], &[4]));
    assert!(!is_taken("<U1", &[2], &[4]));
}
