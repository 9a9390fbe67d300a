//! A small AMQP client for generating load and for migrating: one channel on a non-blocking socket.
//!
//! One thread drives many connections through [`wait`]. It uses `poll` rather than an async runtime,
//! whose millisecond timers would add more to a paced message's latency than a broker does.

mod inbox;
mod outbox;
mod unconfirmed;

use std::net::TcpStream;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use leveret_proto::amqp::{Method, Table};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

pub use self::inbox::Event;
use self::inbox::Inbox;
use self::outbox::Outbox;
pub use self::unconfirmed::Unconfirmed;
use super::endpoint::{Endpoint, Login};

const CHANNEL: u16 = 1;
const FRAME_MAX: u32 = 128 * 1024;
const REPLY_LIMIT: Duration = Duration::from_secs(60);

pub struct Connection {
    socket: TcpStream,
    readable: bool,
    /// What the broker says about itself.
    pub server: Table,
    pub inbox: Inbox,
    pub outbox: Outbox,
}

impl Connection {
    pub fn open(endpoint: &Endpoint) -> Result<Self> {
        Self::handshake(endpoint).with_context(|| format!("cannot connect to {endpoint}"))
    }

    fn handshake(endpoint: &Endpoint) -> Result<Self> {
        let socket = TcpStream::connect(endpoint.to_string())?;
        socket.set_nodelay(true)?;
        socket.set_nonblocking(true)?;
        let mut connection = Self {
            socket,
            readable: false,
            server: Table::new(),
            inbox: Inbox::new(),
            outbox: Outbox::new(),
        };
        connection.server = connection.reply("the protocol header", |reply| match reply {
            Method::ConnectionStart { server_properties, .. } => Some(server_properties),
            _ => None,
        })?;

        let Login { user, password } = endpoint.login.clone().unwrap_or_default();
        let capabilities = ["authentication_failure_close", "basic.nack", "consumer_cancel_notify"];
        let capabilities = Table::from_iter(capabilities.map(|name| (name, true)));
        connection.outbox.method(&Method::ConnectionStartOk {
            client_properties: Table::new().with("product", "Leveret").with("capabilities", capabilities),
            mechanism: b"PLAIN",
            response: format!("\0{user}\0{password}").as_bytes(),
            locale: b"en_US",
        });
        let frame_max = connection.reply("the login", |reply| match reply {
            Method::ConnectionTune { frame_max: 0, .. } => Some(FRAME_MAX),
            Method::ConnectionTune { frame_max, .. } => Some(frame_max.min(FRAME_MAX)),
            _ => None,
        })?;
        connection.outbox.frame_max = frame_max;
        connection.outbox.method(&Method::ConnectionTuneOk { channel_max: CHANNEL, frame_max, heartbeat: 0 });
        connection.call(&Method::ConnectionOpen { virtual_host: endpoint.vhost().as_bytes() })?;
        connection.call(&Method::ChannelOpen)?;
        Ok(connection)
    }

    /// Sends a method and blocks until its `-ok`.
    pub fn call(&mut self, method: &Method<'_>) -> Result<()> {
        self.outbox.method(method);
        self.reply(method.name(), |reply| {
            (reply.name().strip_suffix("-ok") == Some(method.name())).then_some(())
        })
    }

    fn reply<T>(&mut self, request: &str, read: impl FnOnce(Method<'_>) -> Option<T>) -> Result<T> {
        let start = Instant::now();
        loop {
            match self.inbox.next_event()? {
                Some(Event::Reply(reply)) => {
                    let name = reply.name();
                    return read(reply).with_context(|| format!("{request} was answered with {name}"));
                }
                Some(_) => bail!("a stray delivery or confirm came before the answer to {request}"),
                None => ensure!(start.elapsed() < REPLY_LIMIT, "no answer to {request} in {REPLY_LIMIT:?}"),
            }
            self.flush()?;
            wait([&mut *self], Duration::from_secs(1))?;
            self.receive()?;
        }
    }

    pub fn declare_queue(&mut self, queue: &str, arguments: Table) -> Result<()> {
        self.call(&Method::QueueDeclare {
            queue: queue.as_bytes(),
            passive: false,
            durable: true,
            exclusive: false,
            auto_delete: false,
            no_wait: false,
            arguments,
        })
    }

    pub fn count_ready(&mut self, queue: &str) -> Result<u64> {
        self.outbox.method(&Method::QueueDeclare {
            queue: queue.as_bytes(),
            passive: true,
            durable: false,
            exclusive: false,
            auto_delete: false,
            no_wait: false,
            arguments: Table::new(),
        });
        self.reply("queue.declare", |reply| match reply {
            Method::QueueDeclareOk { message_count, .. } => Some(message_count.into()),
            _ => None,
        })
    }

    pub fn declare_and_delete_queue(&mut self, queue: &str) -> Result<()> {
        self.declare_queue(queue, Table::new())?;
        self.call(&Method::QueueDelete {
            queue: queue.as_bytes(),
            if_unused: false,
            if_empty: false,
            no_wait: false,
        })
    }

    pub fn enable_confirms(&mut self) -> Result<()> {
        self.call(&Method::ConfirmSelect { no_wait: false })
    }

    pub fn set_prefetch(&mut self, prefetch_count: u16) -> Result<()> {
        self.call(&Method::BasicQos { prefetch_size: 0, prefetch_count, global: false })
    }

    /// Writes as much of the outbox as the socket takes.
    pub fn flush(&mut self) -> Result<()> {
        self.outbox.write_to(&self.socket).map_err(|error| {
            // A broker that hangs up has usually said why first.
            let reason = self.inbox.read_from(&self.socket).ok().and_then(|()| self.inbox.find_refusal());
            reason.unwrap_or(error)
        })
    }

    pub fn is_readable(&self) -> bool {
        self.readable
    }

    /// Reads into the inbox, if the last [`wait`] found something there.
    pub fn receive(&mut self) -> Result<()> {
        if std::mem::take(&mut self.readable) { self.inbox.read_from(&self.socket) } else { Ok(()) }
    }

    pub fn close(mut self) -> Result<()> {
        self.call(&Method::ConnectionClose { reply_code: 200, reply_text: b"", class_id: 0, method_id: 0 })
    }
}

/// Blocks until a connection can be read, or can take more of its outbox, or `limit` has passed.
pub fn wait<'a>(connections: impl IntoIterator<Item = &'a mut Connection>, limit: Duration) -> Result<()> {
    let (mut sockets, readable): (Vec<_>, Vec<_>) = connections
        .into_iter()
        .map(|Connection { socket, readable, outbox, .. }| {
            let interest = if outbox.is_empty() { PollFlags::IN } else { PollFlags::IN | PollFlags::OUT };
            (PollFd::new(&*socket, interest), readable)
        })
        .unzip();
    match poll(&mut sockets, Some(&Timespec::try_from(limit)?)) {
        Ok(_) | Err(rustix::io::Errno::INTR) => {}
        Err(error) => return Err(error.into()),
    }
    for (socket, readable) in sockets.iter().zip(readable) {
        *readable = socket.revents().intersects(!PollFlags::OUT);
    }
    Ok(())
}
