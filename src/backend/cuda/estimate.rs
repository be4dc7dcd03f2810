//! What a launch would take on a card by the roofline model. None of it is measured.

use super::Precision;
use super::emit::{Cost, Product, ProductKind};
use super::nvrtc::Resources;
use super::schedule::Launch;

/// About what a kernel with no work takes within a graph.
const LAUNCH_SECONDS: f64 = 2e-6;
/// Of a multiprocessor. A warp is given them in units of 256.
const REGISTERS: usize = 64 << 10;
/// Shared memory that CUDA sets aside for each block.
const RESERVED_BYTES: usize = 1 << 10;

/// A GPU that `compile` can estimate times for.
#[derive(
    Clone, Copy, Debug, PartialEq, strum::Display, strum::EnumString, strum::VariantNames, strum::VariantArray,
)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
#[non_exhaustive]
pub enum Card {
    /// The SXM module with 80 GB.
    A100,
    /// The SXM module.
    H100,
    /// The SXM module.
    H200,
    /// An Ada card for servers.
    L40s,
    /// An Ada card for desktops.
    Rtx4090,
}

/// From NVIDIA's data sheets, and the table of compute capabilities in the CUDA C++ Programming Guide.
struct Sheet {
    capability: usize,
    multiprocessors: usize,
    /// Dense, for each [`Precision`].
    teraflops: [f64; 3],
    terabytes_a_second: f64,
}

/// What one multiprocessor holds.
struct Room {
    threads: usize,
    blocks: usize,
    shared_bytes: usize,
}

impl Card {
    fn sheet(self) -> Sheet {
        let (capability, multiprocessors, teraflops, terabytes_a_second) = match self {
            Card::A100 => (80, 108, [19.5, 156.0, 312.0], 2.039),
            Card::H100 => (90, 132, [67.0, 495.0, 989.0], 3.35),
            Card::H200 => (90, 132, [67.0, 495.0, 989.0], 4.8),
            Card::L40s => (89, 142, [91.6, 183.0, 362.0], 0.864),
            Card::Rtx4090 => (89, 128, [82.6, 82.6, 165.2], 1.008),
        };
        Sheet { capability, multiprocessors, teraflops, terabytes_a_second }
    }

    fn room(self) -> Room {
        match self.sheet().capability {
            80 => Room { threads: 2048, blocks: 32, shared_bytes: 164 << 10 },
            89 => Room { threads: 1536, blocks: 24, shared_bytes: 100 << 10 },
            _ => Room { threads: 2048, blocks: 32, shared_bytes: 228 << 10 },
        }
    }

    pub(crate) fn architecture(self) -> String {
        format!("sm_{}", self.sheet().capability)
    }

    /// The first that is of an architecture.
    pub(crate) fn of(architecture: &str) -> Option<Card> {
        <Card as strum::VariantArray>::VARIANTS.iter().copied().find(|card| card.architecture() == architecture)
    }

    /// The share of the card's threads that a launch keeps resident.
    pub(crate) fn occupancy(self, blocks: usize, threads: usize, resources: Resources) -> f64 {
        let room = self.room();
        let by_registers = REGISTERS / (threads * resources.registers.max(1).next_multiple_of(8));
        let by_shared = room.shared_bytes / (resources.shared_bytes + RESERVED_BYTES);
        let resident = (room.threads / threads).min(room.blocks).min(by_registers).min(by_shared);
        let each = (blocks as f64 / self.sheet().multiprocessors as f64).min(resident as f64);
        each * threads as f64 / room.threads as f64
    }

    /// Arithmetic at its peak or memory at its own, whichever takes longer, on the multiprocessors that have a block.
    pub(crate) fn seconds(self, work: &Work) -> f64 {
        let Sheet { multiprocessors, teraflops, terabytes_a_second, .. } = self.sheet();
        let arithmetic: f64 = work.flops.iter().zip(teraflops).map(|(&flops, peak)| flops as f64 / peak).sum();
        let busy = work.blocks.map_or(1.0, |blocks| (blocks as f64 / multiprocessors as f64).min(1.0));
        LAUNCH_SECONDS + 1e-12 * arithmetic.max(work.bytes as f64 / terabytes_a_second) / busy
    }
}

/// What a launch does for a batch.
pub struct Work {
    /// None for cuBLAS, which is taken to fill the card.
    pub blocks: Option<usize>,
    /// For each [`Precision`].
    pub flops: [u64; 3],
    /// Each tensor counts once, as if caches served all reuse within the launch and none between launches.
    pub bytes: u64,
}

impl Work {
    pub fn of(launch: &Launch, batch: usize) -> Work {
        let (blocks, costs) = match launch {
            Launch::Kernels(group) => (Some(batch * group.blocks()), group.units().map(|unit| unit.cost).collect()),
            Launch::Product(product) => (None, vec![cost(&product.step)]),
        };
        let mut work = Work { blocks, flops: [0; 3], bytes: 0 };
        for cost in costs {
            work.flops[cost.precision as usize] += batch as u64 * cost.flops;
            work.bytes += 4 * (batch * cost.own_floats + cost.common_floats) as u64;
        }
        work
    }
}

fn cost(product: &Product) -> Cost {
    let weights = product.inputs * product.outputs;
    Cost {
        flops: 2 * weights as u64,
        precision: if product.allows_tf32 { Precision::Tf32 } else { Precision::Fp32 },
        own_floats: product.inputs + product.outputs,
        common_floats: weights * if product.kind == ProductKind::Gradient { 2 } else { 1 },
    }
}

#[test]
fn estimates_follow_the_data_sheet() {
    let resources = |registers, shared_bytes| Resources { registers, shared_bytes, spilled_bytes: 0 };
    assert_eq!(Card::H100.occupancy(10_000, 256, resources(32, 0)), 1.0);
    assert_eq!(Card::H100.occupancy(10_000, 256, resources(121, 0)), 0.25);
    assert_eq!(Card::A100.occupancy(10_000, 256, resources(32, 44 << 10)), 0.375);
    assert_eq!(Card::H100.occupancy(66, 256, resources(32, 0)), 0.0625);
    let micros = |blocks, flops, bytes| (1e6 * Card::H100.seconds(&Work { blocks, flops, bytes })).round();
    assert_eq!(micros(None, [670_000_000, 0, 9_890_000_000], 1000), 22.0);
    assert_eq!(micros(Some(33), [1000, 0, 0], 33_500_000), 42.0);
}
