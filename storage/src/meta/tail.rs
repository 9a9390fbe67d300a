//! The Raft log's newest writes, in a small file that is written over in place. Syncing it takes a
//! fraction of the time that sled needs, so sled is synced only when this file is full.
//!
//! ```text
//! file:   batch*
//! batch:  length:u32 checksum:u32 bytes[length]
//! ```
//!
//! Checksums include the generation, which sled holds, so raising it there empties this file.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use bytes::{Buf, BufMut};

use crate::record::checksum;

const FILE_BYTES: usize = 256 << 10;

pub(super) struct Tail {
    file: File,
    generation: u64,
    end: usize,
}

impl Tail {
    /// Also returns the batches of that generation. Nothing can be added before `restart`.
    pub fn open(path: &Path, generation: u64) -> io::Result<(Self, Vec<Vec<u8>>)> {
        let file = File::options().write(true).create(true).truncate(false).open(path)?;
        let bytes = std::fs::read(path)?;
        if let Some(lacking @ 1..) = FILE_BYTES.checked_sub(bytes.len()) {
            file.write_all_at(&vec![0; lacking], bytes.len() as u64)?;
            file.sync_data()?;
        }
        let mut rest = &bytes[..];
        let batches = std::iter::from_fn(|| {
            let (length, found) = (rest.try_get_u32_le().ok()?, rest.try_get_u32_le().ok()?);
            let batch = rest.split_off(..length as usize)?;
            (length > 0 && checksum(generation, batch) == found).then(|| batch.to_vec())
        });
        Ok((Self { file, generation, end: FILE_BYTES }, batches.collect()))
    }

    pub fn generation(&self) -> u64 {
        self.generation
    }

    pub fn restart(&mut self, generation: u64) {
        (self.generation, self.end) = (generation, 0);
    }

    /// Returns whether there was room, and then only once the batch is on disk.
    pub fn add(&mut self, batch: &[u8]) -> io::Result<bool> {
        if self.end + 8 + batch.len() > FILE_BYTES {
            return Ok(false);
        }
        let mut bytes = Vec::with_capacity(8 + batch.len());
        bytes.put_u32_le(batch.len() as u32);
        bytes.put_u32_le(checksum(self.generation, batch));
        bytes.put_slice(batch);
        self.file.write_all_at(&bytes, self.end as u64)?;
        self.file.sync_data()?;
        self.end += bytes.len();
        Ok(true)
    }
}
