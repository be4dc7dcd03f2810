//! The vector instructions that kernels are built for.

use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Isa {
    Avx512,
    Avx2,
    /// SSE2 or NEON.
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
        let all = [(Isa::Avx512, avx2 && avx512), (Isa::Avx2, avx2), (Isa::Baseline, true)];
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

    pub fn name(self) -> &'static str {
        match self {
            Isa::Avx512 => "avx512",
            Isa::Avx2 => "avx2",
            Isa::Baseline => "baseline",
        }
    }

    pub fn lanes(self) -> usize {
        match self {
            Isa::Avx512 => 16,
            Isa::Avx2 => 8,
            Isa::Baseline => 4,
        }
    }

    pub fn registers(self) -> usize {
        if self == Isa::Avx512 || cfg!(target_arch = "aarch64") { 32 } else { 16 }
    }

    /// Features by name, not `-march=native`, so that a cached kernel suits every processor that asks for it.
    pub fn flags(self) -> &'static [&'static str] {
        match self {
            Isa::Avx512 => &["-mavx512f", "-mavx512vl", "-mavx512dq", "-mfma", "-mtune=skylake-avx512"],
            Isa::Avx2 => &["-mavx2", "-mfma", "-mtune=haswell"],
            Isa::Baseline => &[],
        }
    }
}
