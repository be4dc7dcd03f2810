//! cuBLAS, set up so that its products can be captured in graphs.

use cudarc::cublas::result::{self as blas, CublasError};
use cudarc::cublas::sys::{self, cublasMath_t, cublasOperation_t};
use cudarc::driver::result as cu;
use cudarc::driver::sys::CUstream;

use super::real::failed;
use super::{Address, Gemm, Matrix, installed};
use crate::{Error, Result};

/// What NVIDIA recommends for Hopper. Without a workspace of ours, cuBLAS would allocate one within each graph.
const WORKSPACE_BYTES: usize = 32 << 20;

/// All its products run on one queue, so they can share the workspace. Each method needs the context to be current.
pub struct Blas {
    handle: usize,
    workspace: Address,
}

fn refused(fault: CublasError) -> Error {
    Error::Device(format!("cuBLAS failed: {:?}", fault.0))
}

impl Blas {
    pub fn new() -> Result<Blas> {
        installed::cublas()?;
        let handle = blas::create_handle().map_err(refused)? as usize;
        // SAFETY: nothing reads it before cuBLAS has written it.
        let workspace = unsafe { cu::malloc_sync(WORKSPACE_BYTES) }.map_err(failed("allocate memory for cuBLAS"))?;
        Ok(Blas { handle, workspace })
    }

    /// The matrices must lie in live allocations.
    pub unsafe fn multiply(&mut self, gemm: &Gemm, stream: CUstream) -> Result<()> {
        let Gemm { matrices: [a, b, c], sizes: [m, n, k], accumulates, allows_tf32 } = gemm;
        let handle = self.handle as sys::cublasHandle_t;
        let turn = |matrix: &Matrix| match matrix.is_transposed {
            true => cublasOperation_t::CUBLAS_OP_T,
            false => cublasOperation_t::CUBLAS_OP_N,
        };
        let at = |matrix: &Matrix| matrix.rows.address() as *mut f32;
        let mode =
            if *allows_tf32 { cublasMath_t::CUBLAS_TF32_TENSOR_OP_MATH } else { cublasMath_t::CUBLAS_DEFAULT_MATH };
        let beta = f32::from(*accumulates);
        // SAFETY: the handle is live, alpha and beta are read before the call returns, and the caller vouches for the rest.
        unsafe {
            blas::set_stream(handle, stream.cast()).map_err(refused)?;
            // Setting the stream makes it forget the workspace.
            sys::cublasSetWorkspace_v2(handle, self.workspace as _, WORKSPACE_BYTES).result().map_err(refused)?;
            sys::cublasSetMathMode(handle, mode).result().map_err(refused)?;
            blas::sgemm(
                handle,
                turn(a),
                turn(b),
                *m,
                *n,
                *k,
                &1.0,
                at(a),
                a.leading,
                at(b),
                b.leading,
                &beta,
                at(c),
                c.leading,
            )
            .map_err(refused)
        }
    }

    /// Its products must have ended.
    pub unsafe fn release(self) {
        // SAFETY: both are its own, and the caller vouches that they are idle.
        unsafe {
            _ = blas::destroy_handle(self.handle as sys::cublasHandle_t);
            _ = cu::free_sync(self.workspace);
        }
    }
}
