//! A peer's TCP socket, which fails once the peer has gone silent.

use std::io::{self, IoSlice};
use std::os::fd::AsFd;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, BufReader, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep};

const CHECK_INTERVAL: Duration = Duration::from_millis(400);
/// Silence is counted in checks, not by the clock, so that this node's own freeze counts as one.
const SILENT_CHECKS: u8 = 4;
/// TLS asks for one record at a time, which would be a system call for each 16 KiB.
const READ_BUFFER_BYTES: usize = 128 << 10;

pub(super) struct Socket {
    stream: BufReader<TcpStream>,
    next_check: Pin<Box<Sleep>>,
    silent_checks: u8,
}

impl Socket {
    pub fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        let stream = BufReader::with_capacity(READ_BUFFER_BYTES, stream);
        Ok(Self { stream, next_check: Box::pin(sleep(CHECK_INTERVAL)), silent_checks: 0 })
    }

    /// From now on the current runtime watches it.
    pub fn move_here(&mut self) -> io::Result<()> {
        let stream = self.stream.get_mut();
        *stream = TcpStream::from_std(stream.as_fd().try_clone_to_owned()?.into())?;
        self.next_check = Box::pin(sleep(CHECK_INTERVAL));
        Ok(())
    }

    fn unless_silent<T>(&mut self, context: &mut Context, poll: Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        while poll.is_pending() && self.next_check.as_mut().poll(context).is_ready() {
            if self.silent_checks == SILENT_CHECKS {
                return Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, "the peer is silent")));
            }
            self.silent_checks += 1;
            self.next_check.as_mut().reset(Instant::now() + CHECK_INTERVAL);
        }
        poll
    }
}

impl tonic::transport::server::Connected for Socket {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let poll = Pin::new(&mut self.stream).poll_read(context, buffer);
        if poll.is_ready() {
            self.silent_checks = 0;
        }
        self.unless_silent(context, poll)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let poll = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        self.unless_silent(context, poll)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
