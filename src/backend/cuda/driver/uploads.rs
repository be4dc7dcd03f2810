//! Uploads that neither wait for the queue nor hold it up.
//!
//! Bytes are copied to a ring of pinned memory. From there, large ones cross on a stream of their own to a twin of the ring
//! on the device, while the queue is still at work. The queue then moves them to their place, which until then may be in use.

use std::collections::VecDeque;

use cudarc::driver::result as cu;
use cudarc::driver::sys::{CUevent, CUstream};

use super::Address;
use super::real::{failed, make_wait, new_event, new_stream};
use crate::Result;

const RING_BYTES: usize = 64 << 20;
const PIECE_BYTES: usize = RING_BYTES / 8;
/// Fewer bytes cross in less time than a second copy would take.
const LEAST_OVERLAPPED: usize = 64 << 10;
const MOST_IN_FLIGHT: usize = 4096;

/// Each method needs the context to be current.
pub struct Uploads {
    stream: usize,
    pinned: usize,
    landing: Address,
    /// Places count on through each round of the ring.
    next: usize,
    /// Each piece's place, and the event after which its bytes may be overwritten.
    in_flight: VecDeque<(usize, usize)>,
}

impl Uploads {
    pub fn new() -> Result<Uploads> {
        // SAFETY: neither is read before it is written.
        let pinned = unsafe { cu::malloc_host(RING_BYTES, 0) }.map_err(failed("pin memory for uploads"))? as usize;
        let landing = unsafe { cu::malloc_sync(RING_BYTES) }.map_err(failed("allocate memory for uploads"))?;
        Ok(Uploads { stream: new_stream()?, pinned, landing, next: 0, in_flight: VecDeque::new() })
    }

    /// `to` must have room for the bytes, and `queue` be a live stream.
    pub unsafe fn send(&mut self, to: Address, bytes: &[u8], queue: usize) -> Result<()> {
        for (piece, to) in bytes.chunks(PIECE_BYTES).zip((to..).step_by(PIECE_BYTES)) {
            let place = self.make_room(piece.len())?;
            let offset = place % RING_BYTES;
            let landing = self.landing + offset as Address;
            // SAFETY: the piece fits the ring from `offset` on, and no copy that uses those bytes is left. The caller vouches for `to`.
            unsafe {
                let pinned = std::slice::from_raw_parts_mut((self.pinned + offset) as *mut u8, piece.len());
                pinned.copy_from_slice(piece);
                if piece.len() < LEAST_OVERLAPPED {
                    cu::memcpy_htod_async(to, pinned, queue as CUstream).map_err(failed("copy to the GPU"))?;
                } else {
                    cu::memcpy_htod_async(landing, pinned, self.stream as CUstream)
                        .map_err(failed("copy to the GPU"))?;
                    make_wait(queue, self.stream)?;
                    cu::memcpy_dtod_async(to, landing, piece.len(), queue as CUstream)
                        .map_err(failed("copy on the GPU"))?;
                }
                self.in_flight.push_back((place, new_event(queue)? as usize));
            }
        }
        Ok(())
    }

    /// Gives the place for so many bytes, once what was there a round ago has arrived.
    fn make_room(&mut self, len: usize) -> Result<usize> {
        let fits = self.next % RING_BYTES + len <= RING_BYTES;
        let place = if fits { self.next } else { self.next.next_multiple_of(RING_BYTES) };
        self.next = place + len.next_multiple_of(256);
        while let Some(&(oldest, event)) = self.in_flight.front()
            && (oldest + RING_BYTES < self.next || self.in_flight.len() >= MOST_IN_FLIGHT)
        {
            self.in_flight.pop_front();
            // SAFETY: the event is live, and is not used again.
            unsafe { cu::event::synchronize(event as CUevent).and(cu::event::destroy(event as CUevent)) }
                .map_err(failed("run a kernel"))?;
        }
        Ok(place)
    }

    /// The queue must have been waited for.
    pub unsafe fn release(self) {
        // SAFETY: all are its own, and the caller vouches that they are idle.
        unsafe {
            self.in_flight.iter().for_each(|&(_, event)| _ = cu::event::destroy(event as CUevent));
            _ = cu::stream::destroy(self.stream as CUstream);
            _ = cu::free_host(self.pinned as _);
            _ = cu::free_sync(self.landing);
        }
    }
}
