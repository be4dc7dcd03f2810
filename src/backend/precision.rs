//! How far the factors of matrix products may be rounded.

/// What a device rounds the factors of its matrix products to. Their sums, the weights and all else keep 32 bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, strum::Display, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
#[non_exhaustive]
pub enum Precision {
    /// No rounding.
    #[default]
    Fp32,
    /// 11 significant bits, on a GPU's tensor cores.
    Tf32,
    /// 8 significant bits, on tensor cores or with AVX-512 BF16.
    Bf16,
}

impl Precision {
    pub(super) fn values_in_a_word(self) -> usize {
        if self == Precision::Bf16 { 2 } else { 1 }
    }
}
