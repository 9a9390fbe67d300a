//! One shard's sending half of one link. A large frame goes in pieces, between other queues' frames.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use bytes::Bytes;
use leveret_proto::{
    QueueId,
    message::LARGE_BYTES,
    queue::{Batch, Frame, Piece},
};
use prost::Message;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::transport::LinkSender;

/// A gRPC message is decoded whole, so the peer can start on the first sooner if it is small.
const BATCH_BYTES: usize = 256 << 10;
const PIECES_QUEUED: usize = 2;

pub struct Outlet {
    link: LinkSender,
    slow_lane: mpsc::UnboundedSender<Frame>,
    /// Frames that have not left the slow lane yet.
    in_slow_lane: Arc<AtomicUsize>,
    /// Their later frames have to follow through the slow lane, to stay in order.
    slow_queues: Vec<QueueId>,
}

/// Gives its permit back when the link has taken the bytes.
struct Queued {
    data: Bytes,
    _permit: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Queued {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

impl Outlet {
    /// `lane` tells this shard's pieces from those of the others.
    pub fn new(link: LinkSender, lane: u32) -> Self {
        let ((slow_lane, frames), in_slow_lane) = (mpsc::unbounded_channel(), Arc::<AtomicUsize>::default());
        tokio::spawn(send_in_pieces(link.clone(), lane, frames, in_slow_lane.clone()));
        Self { link, slow_lane, in_slow_lane, slow_queues: Vec::new() }
    }

    pub fn send(&mut self, frames: Vec<Frame>) {
        if self.in_slow_lane.load(Ordering::Acquire) == 0 {
            self.slow_queues.clear();
        }
        let (mut batch, mut bytes) =
            (Batch { frames: Vec::with_capacity(frames.len()), ..Batch::default() }, 0);
        for frame in frames {
            let (length, is_slow) = (frame.encoded_len(), self.slow_queues.contains(&frame.queue));
            if is_slow || length > LARGE_BYTES {
                self.send_batch(&mut batch);
                self.slow_queues.extend((!is_slow).then_some(frame.queue));
                self.in_slow_lane.fetch_add(1, Ordering::AcqRel);
                drop(self.slow_lane.send(frame));
                continue;
            }
            batch.frames.push(frame);
            bytes += length;
            if bytes >= BATCH_BYTES {
                bytes = 0;
                self.send_batch(&mut batch);
            }
        }
        self.send_batch(&mut batch);
    }

    fn send_batch(&self, batch: &mut Batch) {
        if !batch.frames.is_empty() {
            self.link.send(std::mem::take(batch));
        }
    }
}

async fn send_in_pieces(
    link: LinkSender,
    lane: u32,
    mut frames: mpsc::UnboundedReceiver<Frame>,
    count: Arc<AtomicUsize>,
) {
    let permits = Arc::new(Semaphore::new(PIECES_QUEUED));
    while let Some(frame) = frames.recv().await {
        if frame.encoded_len() <= LARGE_BYTES {
            link.send(Batch { frames: vec![frame], ..Batch::default() });
        } else {
            let Ok(mut rest) = tokio::task::spawn_blocking(move || Bytes::from(frame.encode_to_vec())).await
            else {
                return;
            };
            while !rest.is_empty() {
                let Ok(_permit) = permits.clone().acquire_owned().await else { return };
                let data =
                    Bytes::from_owner(Queued { data: rest.split_to(rest.len().min(BATCH_BYTES)), _permit });
                link.send(Batch {
                    piece: Some(Piece { lane, data, remaining: rest.len() as u32 }),
                    ..Batch::default()
                });
            }
        }
        count.fetch_sub(1, Ordering::AcqRel);
    }
}
