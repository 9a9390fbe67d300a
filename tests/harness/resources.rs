//! What parallel tests share: ports and cores.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::{Condvar, Mutex};

use tokio::net::TcpSocket;

/// Ports that no other test uses, in this process or another. They lie below those of outgoing
/// connections, one of which could take a killed node's port.
pub struct Ports {
    first: u16,
    /// Whoever listens on the port before a block owns the block.
    _claim: TcpListener,
}

impl Ports {
    pub const COUNT: u16 = 31;

    pub fn claim() -> Self {
        // It does not listen, since a child forked just then would hold the port for a moment.
        let is_free = |port| {
            let socket = TcpSocket::new_v4().unwrap();
            socket.set_reuseaddr(true).unwrap();
            socket.bind((Ipv4Addr::LOCALHOST, port).into()).is_ok()
        };
        let claim = |_| {
            let first = 26_001 + (Self::COUNT + 1) * rand::random_range(0..200);
            let _claim = TcpListener::bind((Ipv4Addr::LOCALHOST, first - 1)).ok()?;
            (first..first + Self::COUNT).all(is_free).then_some(Self { first, _claim })
        };
        (0..1000).find_map(claim).expect("no free ports between 26000 and 32400")
    }

    pub fn get(&self, index: usize) -> u16 {
        assert!(index < Self::COUNT.into());
        self.first + index as u16
    }
}

static RUNNING: Mutex<usize> = Mutex::new(0);
static ENDED: Condvar = Condvar::new();

/// The right to run a cluster, which starved nodes would take for a fault. A test takes one at most.
pub struct Turn(());

impl Turn {
    pub fn take() -> Self {
        let most = std::thread::available_parallelism().map_or(1, usize::from).min(6);
        *ENDED.wait_while(RUNNING.lock().unwrap(), |running| *running >= most).unwrap() += 1;
        Self(())
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        *RUNNING.lock().unwrap() -= 1;
        ENDED.notify_one();
    }
}
