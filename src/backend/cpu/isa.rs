//! The vector instructions that kernels are built for.

use crate::backend::Precision;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Isa {
    /// AVX-512 with matrix products in bfloat16. Only [`Isa::with_precision`] gives it.
    Avx512Bf16,
    Avx512,
    Avx2,
    Neon,
    /// Any vectors of 128 bits.
    Baseline,
}

impl Isa {
    /// Those that this processor has, best first.
    pub fn available() -> Vec<Isa> {
        #[cfg(target_arch = "x86_64")]
        let (avx2, avx512) = {
            use std::arch::is_x86_feature_detected as has;
            (has!("avx2") && has!("fma"), has!("avx512f") && has!("avx512vl") && has!("avx512dq"))
        };
        #[cfg(not(target_arch = "x86_64"))]
        let (avx2, avx512) = (false, false);
        let neon = cfg!(target_arch = "aarch64");
        let all = [(Isa::Avx512, avx2 && avx512), (Isa::Avx2, avx2), (Isa::Neon, neon), (Isa::Baseline, true)];
        all.into_iter().filter_map(|(isa, present)| present.then_some(isa)).collect()
    }

    /// The best available, unless `DISCOC_ISA` names another.
    pub fn chosen() -> Result<Isa> {
        let available = Isa::available();
        let Some(wanted) = std::env::var("DISCOC_ISA").ok().filter(|name| !name.is_empty()) else {
            return Ok(available[0]);
        };
        available.iter().copied().find(|isa| isa.name().eq_ignore_ascii_case(&wanted)).ok_or_else(|| {
            let names: Vec<_> = available.iter().map(|isa| isa.name()).collect();
            Error::Invalid(format!("DISCOC_ISA is `{wanted}`, but this processor offers {}", names.join(", ")))
        })
    }

    pub fn with_precision(self, precision: Precision) -> Result<Isa> {
        #[cfg(target_arch = "x86_64")]
        let has_bf16 = self == Isa::Avx512 && std::arch::is_x86_feature_detected!("avx512bf16");
        #[cfg(not(target_arch = "x86_64"))]
        let has_bf16 = false;
        match precision {
            Precision::Fp32 => Ok(self),
            Precision::Bf16 if has_bf16 => Ok(Isa::Avx512Bf16),
            Precision::Bf16 => Err(Error::Invalid(format!(
                "--precision bf16 needs --device cuda or a processor with AVX-512 BF16, and this one runs {}",
                self.name()
            ))),
            _ => Err(Error::Invalid(format!("--precision {precision} needs --device cuda"))),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Isa::Avx512Bf16 => "avx512bf16",
            Isa::Avx512 => "avx512",
            Isa::Avx2 => "avx2",
            Isa::Neon => "neon",
            Isa::Baseline => "baseline",
        }
    }

    pub fn lanes(self) -> usize {
        match self {
            Isa::Avx512Bf16 | Isa::Avx512 => 16,
            Isa::Avx2 => 8,
            Isa::Neon | Isa::Baseline => 4,
        }
    }

    pub fn registers(self) -> usize {
        if matches!(self, Isa::Avx512Bf16 | Isa::Avx512 | Isa::Neon) { 32 } else { 16 }
    }

    /// Features by name, not `-march=native`, so that a cached kernel suits every processor that asks for it.
    pub fn flags(self) -> &'static [&'static str] {
        match self {
            Isa::Avx512Bf16 => {
                &["-mavx512f", "-mavx512vl", "-mavx512dq", "-mavx512bf16", "-mfma", "-mtune=skylake-avx512"]
            }
            Isa::Avx512 => &["-mavx512f", "-mavx512vl", "-mavx512dq", "-mfma", "-mtune=skylake-avx512"],
            Isa::Avx2 => &["-mavx2", "-mfma", "-mtune=haswell"],
            Isa::Neon | Isa::Baseline => &[],
        }
    }
}
