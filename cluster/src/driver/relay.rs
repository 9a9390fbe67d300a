//! Takes the journal thread's news to the shards, by way of a pipe.
//!
//! A task that is woken from outside the runtime makes tokio wake a second worker too. One that is woken by its
//! pipe does not, which saves a thread switch after every sync.

use std::{
    io::{self, PipeWriter, Write},
    sync::{Arc, mpsc},
};

use tokio::{io::AsyncReadExt, net::unix::pipe};

use super::switchboard::Switchboard;
use crate::shard::Input;

pub struct Relay {
    news: mpsc::Sender<(usize, Input)>,
    bell: PipeWriter,
}

impl Relay {
    /// Its task ends when this is dropped and all is passed on.
    pub fn spawn(switchboard: Arc<Switchboard>) -> io::Result<Self> {
        let ((news, waiting), (ear, bell)) = (mpsc::channel(), io::pipe()?);
        let mut ear = pipe::Receiver::from_owned_fd(ear.into())?;
        tokio::spawn(async move {
            while let Ok(1..) = ear.read(&mut [0; 64]).await {
                waiting.try_iter().for_each(|(shard, input)| switchboard.tell(shard, input));
            }
        });
        Ok(Self { news, bell })
    }

    /// Both steps fail only once the runtime has stopped.
    pub fn tell(&self, shard: usize, input: Input) {
        drop(self.news.send((shard, input)));
        drop((&self.bell).write_all(&[0]));
    }
}
