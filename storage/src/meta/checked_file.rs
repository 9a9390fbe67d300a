//! A file that is replaced whole, atomically, and carries a checksum.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

#[derive(Clone, Debug)]
pub struct CheckedFile {
    path: PathBuf,
}

impl CheckedFile {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { path }
    }

    /// The contents, or `None` if the file was never written.
    pub fn read(&self) -> io::Result<Option<Vec<u8>>> {
        let mut bytes = match fs::read(&self.path) {
            Ok(bytes) => bytes,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(naming(&self.path, error)),
        };
        match bytes.split_last_chunk::<4>() {
            Some((contents, checksum)) if crc32fast::hash(contents) == u32::from_le_bytes(*checksum) => {
                bytes.truncate(contents.len());
                Ok(Some(bytes))
            }
            _ => Err(self.damaged("its checksum is wrong")),
        }
    }

    /// Returns once the new contents would survive a power cut. Callers take turns.
    pub fn replace(&self, contents: &[u8]) -> io::Result<()> {
        let draft = self.path.with_extension("new");
        let write = || {
            let mut file = File::create(&draft)?;
            file.write_all(contents)?;
            file.write_all(&crc32fast::hash(contents).to_le_bytes())?;
            file.sync_data()?;
            fs::rename(&draft, &self.path)?;
            self.path.parent().map_or(Ok(()), sync_path)
        };
        write().map_err(|error| naming(&self.path, error))
    }

    pub fn damaged(&self, reason: impl std::fmt::Display) -> io::Error {
        io::Error::new(io::ErrorKind::InvalidData, format!("{} is damaged: {reason}", self.path.display()))
    }
}

pub(super) fn sync_path(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

pub(super) fn naming(path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flipped_bit_is_reported_as_damage() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        let file = CheckedFile::new(path.clone());
        assert_eq!(file.read().unwrap(), None);
        file.replace(b"contents").unwrap();
        assert_eq!(file.read().unwrap().unwrap(), b"contents");

        let mut bytes = fs::read(&path).unwrap();
        bytes[2] ^= 1;
        fs::write(&path, bytes).unwrap();
        assert!(file.read().unwrap_err().to_string().contains("is damaged"));
    }
}
