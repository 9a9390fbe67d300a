//! Keeps a large message from holding up the journal. Its bytes are written ahead, a piece with each
//! batch, and until they all are, only its own queue's records wait.

use std::{collections::VecDeque, io};

use bytes::Bytes;
use leveret_proto::{QueueId, journal::record::Kind};

use crate::{Journal, record::run_of};

/// `T` is the caller's name for the moment at which records came.
pub struct Intake<T> {
    piece_bytes: usize,
    batch: Vec<(QueueId, Kind)>,
    /// The first is a large one.
    waiting: VecDeque<(T, QueueId, Kind)>,
    held_back: Vec<(QueueId, T)>,
}

impl<T: Copy> Intake<T> {
    /// A run of more than two pieces is large.
    pub fn new(piece_bytes: usize) -> Self {
        Self { piece_bytes, batch: Vec::new(), waiting: VecDeque::new(), held_back: Vec::new() }
    }

    pub fn admit(&mut self, moment: T, records: Vec<(QueueId, Kind)>) {
        self.batch.reserve(records.len());
        records.into_iter().for_each(|(queue, kind)| self.sort(moment, queue, kind, None));
    }

    /// The queues whose records wait, and since when.
    pub fn held_back(&self) -> &[(QueueId, T)] {
        &self.held_back
    }

    /// Writes one piece, if there is one. Returns the records that have to be appended next.
    pub fn advance(&mut self, journal: &mut Journal) -> io::Result<Vec<(QueueId, Kind)>> {
        let large =
            self.waiting.front_mut().and_then(|(_, _, kind)| run_of(kind)).map(|run| run.data.clone());
        if let Some(data) = large
            && journal.write_ahead(&data, self.piece_bytes)?
        {
            self.held_back.clear();
            for (moment, queue, kind) in std::mem::take(&mut self.waiting) {
                self.sort(moment, queue, kind, Some(&data));
            }
        }
        Ok(std::mem::take(&mut self.batch))
    }

    fn sort(&mut self, moment: T, queue: QueueId, mut kind: Kind, written: Option<&Bytes>) {
        let is_held = self.held_back.iter().any(|(held, _)| *held == queue);
        let is_large = run_of(&mut kind).is_some_and(|run| {
            run.data.len() > 2 * self.piece_bytes
                && written.is_none_or(|data| !std::ptr::eq(&**data, &*run.data))
        });
        if is_large && !is_held {
            self.held_back.push((queue, moment));
        }
        if is_large || is_held {
            self.waiting.push_back((moment, queue, kind))
        } else {
            self.batch.push((queue, kind))
        }
    }
}
