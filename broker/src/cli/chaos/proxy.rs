//! A relay on each link between two nodes, so that a partition needs no root.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use anyhow::Result;

use crate::cli::layout::Layout;

/// A cut link is silent, as a real one is: nothing crosses it, not even a close.
#[derive(Default)]
pub struct Network {
    cut: Mutex<BTreeSet<(usize, usize)>>,
    changed: Condvar,
}

fn link(one: usize, other: usize) -> (usize, usize) {
    (one.min(other), one.max(other))
}

impl Network {
    /// Returns each node's options. The relays run until the process ends.
    pub fn relay(self: &Arc<Self>, layout: &Layout) -> Result<Vec<Vec<String>>> {
        let mut options = vec![Vec::new(); layout.nodes.len()];
        for (from, options) in options.iter_mut().enumerate() {
            for (to, node) in layout.nodes.iter().enumerate().filter(|(to, _)| *to != from) {
                let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
                options.push(format!("--dial={}={}", node.cluster, listener.local_addr()?));
                let (network, target) = (self.clone(), node.cluster);
                std::thread::spawn(move || {
                    for near in listener.incoming().flatten() {
                        let network = network.clone();
                        std::thread::spawn(move || network.connect(link(from, to), &near, target));
                    }
                });
            }
        }
        Ok(options)
    }

    pub fn cut(&self, one: usize, other: usize) {
        self.cut.lock().unwrap_or_else(PoisonError::into_inner).insert(link(one, other));
    }

    pub fn heal(&self, node: usize) {
        self.cut
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .retain(|(low, high)| ![low, high].contains(&&node));
        self.changed.notify_all();
    }

    fn wait_until_open(&self, link: (usize, usize)) {
        let cut = self.cut.lock().unwrap_or_else(PoisonError::into_inner);
        drop(self.changed.wait_while(cut, |cut| cut.contains(&link)));
    }

    fn connect(&self, link: (usize, usize), near: &TcpStream, target: SocketAddr) {
        self.wait_until_open(link);
        if let Ok(far) = TcpStream::connect(target) {
            std::thread::scope(|scope| {
                scope.spawn(|| self.pump(link, &far, near));
                self.pump(link, near, &far);
            });
        }
    }

    fn pump(&self, link: (usize, usize), mut from: &TcpStream, mut to: &TcpStream) {
        drop(to.set_nodelay(true));
        let mut buffer = vec![0; 64 << 10];
        loop {
            let count = from.read(&mut buffer).unwrap_or(0);
            self.wait_until_open(link);
            if count == 0 || to.write_all(&buffer[..count]).is_err() {
                return drop([from, to].map(|stream| stream.shutdown(Shutdown::Both)));
            }
        }
    }
}
