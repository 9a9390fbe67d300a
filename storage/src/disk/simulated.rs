//! A disk in memory that keeps what is synced apart from what is merely written.

use std::{
    collections::BTreeMap,
    io,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use rand::Rng;

use super::{Disk, File};

/// Smaller than a real sector, so that small writes tear too.
const SECTOR_BYTES: usize = 64;

#[derive(Clone, Default)]
pub struct SimulatedDisk(Arc<Mutex<Platter>>);

#[derive(Clone, Default)]
struct Platter {
    names: BTreeMap<String, usize>,
    synced_names: BTreeMap<String, usize>,
    files: Vec<Contents>,
    /// Changes that still succeed. After them every one fails.
    changes_left: Option<u32>,
}

#[derive(Clone, Default)]
struct Contents {
    written: Vec<u8>,
    synced: Vec<u8>,
}

struct Handle {
    disk: SimulatedDisk,
    file: usize,
}

impl SimulatedDisk {
    /// Each sector and name that was not synced survives or not, by chance.
    pub fn cut_power(&self, random: &mut impl Rng) {
        let platter = &mut *self.lock();
        if random.random() {
            platter.synced_names = platter.names.clone();
        }
        platter.names = platter.synced_names.clone();
        let survival = [0.0, 0.5, 0.95, 1.0][random.random_range(0..4)];
        for Contents { written, synced } in &mut platter.files {
            synced.resize(random.random_range(synced.len()..=written.len()), 0);
            for (old, new) in synced.chunks_mut(SECTOR_BYTES).zip(written.chunks(SECTOR_BYTES)) {
                if old != &new[..old.len()] && random.random_bool(survival) {
                    old.copy_from_slice(&new[..old.len()]);
                }
            }
            written.clone_from(synced);
        }
    }

    /// Lets `changes` more writes, syncs and renames succeed, or all of them.
    pub fn fail_after(&self, changes: Option<u32>) {
        self.lock().changes_left = changes;
    }

    /// Flips a bit wherever these bytes stand, and returns how often that was.
    pub fn corrupt(&self, bytes: &[u8]) -> usize {
        let mut flips = 0;
        for Contents { written, synced } in &mut self.lock().files {
            for at in memchr::memmem::find_iter(&written.clone(), bytes) {
                written[at] ^= 1;
                synced.get_mut(at).into_iter().for_each(|byte| *byte ^= 1);
                flips += 1;
            }
        }
        flips
    }

    /// A disk of its own with the same contents.
    #[must_use]
    pub fn snapshot(&self) -> Self {
        Self(Arc::new(Mutex::new(self.lock().clone())))
    }

    pub fn used_bytes(&self) -> usize {
        let platter = self.lock();
        platter.names.values().map(|file| platter.files[*file].written.len()).sum()
    }

    fn lock(&self) -> MutexGuard<'_, Platter> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn change(&self) -> io::Result<MutexGuard<'_, Platter>> {
        let mut platter = self.lock();
        if let Some(left) = &mut platter.changes_left {
            *left = left.checked_sub(1).ok_or(io::ErrorKind::StorageFull)?;
        }
        Ok(platter)
    }
}

impl Disk for SimulatedDisk {
    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.lock().names.keys().cloned().collect())
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn File>> {
        let file = *self.lock().names.get(name).ok_or(io::ErrorKind::NotFound)?;
        Ok(Box::new(Handle { disk: self.clone(), file }))
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn File>> {
        let platter = &mut *self.change()?;
        let file = *platter.names.entry(name.to_owned()).or_insert_with(|| {
            platter.files.push(Contents::default());
            platter.files.len() - 1
        });
        Ok(Box::new(Handle { disk: self.clone(), file }))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut platter = self.change()?;
        let file = platter.names.remove(from).ok_or(io::ErrorKind::NotFound)?;
        platter.names.insert(to.to_owned(), file);
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.change()?.names.remove(name).map(drop).ok_or(io::ErrorKind::NotFound.into())
    }

    fn sync(&self) -> io::Result<()> {
        let mut platter = self.change()?;
        platter.synced_names = platter.names.clone();
        Ok(())
    }
}

impl File for Handle {
    fn size(&self) -> io::Result<u64> {
        Ok(self.disk.lock().files[self.file].written.len() as u64)
    }

    fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let platter = self.disk.lock();
        let bytes = platter.files[self.file].written.get(offset as usize..offset as usize + length);
        Ok(bytes.ok_or(io::ErrorKind::UnexpectedEof)?.to_vec())
    }

    fn write(&mut self, offset: u64, parts: &[&[u8]]) -> io::Result<()> {
        let (start, bytes) = (offset as usize, parts.concat());
        let written = &mut self.disk.change()?.files[self.file].written;
        written.resize(written.len().max(start + bytes.len()), 0);
        written[start..start + bytes.len()].copy_from_slice(&bytes);
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        let Contents { written, synced } = &mut self.disk.change()?.files[self.file];
        synced.clone_from(written);
        Ok(())
    }
}
