//! Working memory that is lent to whichever program needs it, so that programs which run in turn share it.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex};

use crate::Result;
use crate::base::locks::locked;

pub struct Pool<T>(Arc<Mutex<Blocks<T>>>);

struct Blocks<T> {
    /// By their sizes, and then their serial numbers. So the same requests get the same blocks.
    idle: Vec<Block<T>>,
    made: usize,
}

struct Block<T> {
    size: usize,
    serial: usize,
    memory: T,
}

/// Goes back to its pool when dropped.
pub struct Lent<T> {
    block: Option<Block<T>>,
    pool: Pool<T>,
}

impl<T> Default for Pool<T> {
    fn default() -> Pool<T> {
        Pool(Arc::new(Mutex::new(Blocks { idle: vec![], made: 0 })))
    }
}

impl<T> Clone for Pool<T> {
    fn clone(&self) -> Pool<T> {
        Pool(self.0.clone())
    }
}

impl<T> Pool<T> {
    /// The smallest idle block of `size` or more. If there is none, a new one takes the place of the largest.
    pub fn lend(&self, size: usize, make: impl FnOnce() -> Result<T>) -> Result<Lent<T>> {
        let mut blocks = locked(&self.0);
        if let Some(place) = blocks.idle.iter().position(|block| block.size >= size) {
            return Ok(Lent { block: Some(blocks.idle.remove(place)), pool: self.clone() });
        }
        blocks.idle.pop();
        blocks.made += 1;
        let serial = blocks.made;
        drop(blocks);
        Ok(Lent { block: Some(Block { size, serial, memory: make()? }), pool: self.clone() })
    }

    pub fn drop_idle(&self) {
        locked(&self.0).idle.clear();
    }

    #[cfg(test)]
    pub fn idle_size(&self) -> usize {
        locked(&self.0).idle.iter().map(|block| block.size).sum()
    }
}

impl<T> Deref for Lent<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.block.as_ref().expect("it is there until dropped").memory
    }
}

impl<T> DerefMut for Lent<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.block.as_mut().expect("it is there until dropped").memory
    }
}

impl<T> Drop for Lent<T> {
    fn drop(&mut self) {
        let idle = &mut locked(&self.pool.0).idle;
        idle.extend(self.block.take());
        idle.sort_by_key(|block| (block.size, block.serial));
    }
}
