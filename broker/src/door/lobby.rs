//! Bounds the connections that have not logged in, and keeps descriptors for the node's own files.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use rustix::process::{Resource, getrlimit};
use tokio::sync::oneshot;
use tracing::warn;

use crate::lock;

const MOST_WAITING: u64 = 4096;
/// However many others come, a connection has this long to log in.
const GRACE: Duration = Duration::from_secs(1);
const COMPLAIN_EVERY: Duration = Duration::from_secs(10);

/// Like the limit on descriptors, this is the whole process's.
static SOCKETS: AtomicU64 = AtomicU64::new(0);

/// Those of clients, AMQP and HTTP alike.
pub fn open_sockets() -> u64 {
    SOCKETS.load(Ordering::Relaxed)
}

pub struct Lobby {
    /// Operators still get in when clients have used up their descriptors.
    for_operators: bool,
    room: Mutex<Room>,
}

#[derive(Default)]
struct Room {
    last_serial: u64,
    waiting: BTreeMap<u64, (Instant, oneshot::Sender<()>)>,
    complained: Option<Instant>,
}

/// A connection drops this once it has logged in.
pub struct Place {
    lobby: Arc<Lobby>,
    serial: u64,
}

/// Counts a socket for as long as it is open.
pub struct Stay(oneshot::Receiver<()>);

impl Lobby {
    pub fn new(for_operators: bool) -> Arc<Self> {
        Arc::new(Self { for_operators, room: Mutex::default() })
    }

    /// Read each time, since `prlimit` can change it.
    fn most_sockets(&self) -> u64 {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let kept = (limit / 4).clamp(96, 2048);
        limit.saturating_sub(if self.for_operators { kept - kept / 8 } else { kept })
    }

    /// Meanwhile new connections wait in the system's backlog.
    pub async fn wait_for_room(&self) {
        let most = MOST_WAITING.min(self.most_sockets() / 4).max(1);
        while !self.make_room(most) {
            self.complain(&format!("{most} connections have not logged in: closing the oldest for new ones"));
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    fn make_room(&self, most: u64) -> bool {
        let waiting = &mut lock(&self.room).waiting;
        while waiting.len() as u64 >= most {
            match waiting.first_entry().filter(|oldest| oldest.get().0.elapsed() >= GRACE) {
                Some(oldest) => _ = oldest.remove().1.send(()),
                None => return false,
            }
        }
        true
    }

    /// `None` if there is no descriptor to spare.
    pub fn enter(self: &Arc<Self>) -> Option<(Place, Stay)> {
        let (evict, evicted) = oneshot::channel();
        let (others, stay) = (SOCKETS.fetch_add(1, Ordering::Relaxed), Stay(evicted));
        if others >= self.most_sockets() {
            self.complain(&format!("refusing connections: the limit on open files has room for {others}"));
            return None;
        }
        let mut room = lock(&self.room);
        let serial = room.last_serial + 1;
        room.last_serial = serial;
        room.waiting.insert(serial, (Instant::now(), evict));
        Some((Place { lobby: self.clone(), serial }, stay))
    }

    /// A flood of connections does not become one of log lines.
    pub fn complain(&self, text: &str) {
        let mut room = lock(&self.room);
        if room.complained.is_none_or(|last| last.elapsed() >= COMPLAIN_EVERY) {
            room.complained = Some(Instant::now());
            drop(room);
            warn!("{text}");
        }
    }
}

impl Stay {
    pub async fn run(mut self, connection: impl Future<Output = ()>) {
        tokio::select! {
            biased;
            () = connection => {}
            Ok(()) = &mut self.0 => {}
        }
    }
}

impl Drop for Stay {
    fn drop(&mut self) {
        SOCKETS.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        lock(&self.lobby.room).waiting.remove(&self.serial);
    }
}
