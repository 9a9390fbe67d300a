//! A connection with one channel and no socket. Through it the management API acts as a user's client would,
//! under the same rights and checks.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use leveret_cluster::metadata::state::Name;
use leveret_proto::{
    NodeId,
    amqp::{
        AmqpError, ContentHeader, Frame, FrameKind, Method, ReplyCode,
        frame::{write_content, write_method},
    },
};
use tokio::time::timeout;

use super::{
    connection::Connection,
    errors::{Result, refusal},
    handshake::Terms,
    listener::Shared,
};
use crate::registry::ConnectionInfo;

const CHANNEL: u16 = 1;
/// Longer than a change or a queue takes to give up.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Direct {
    /// `None` once it is closed.
    connection: Option<Box<Connection>>,
    input: Vec<u8>,
}

#[derive(Default)]
pub struct Reply {
    method: Vec<u8>,
    pub properties: Vec<u8>,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn method(&self) -> Option<Method<'_>> {
        Method::decode(&self.method).ok()
    }

    /// The first in `output`, which holds only whole ones, and its length.
    fn parse(output: &[u8]) -> Result<(Self, usize)> {
        let (mut reply, mut used, mut body_size) = (Self::default(), 0, None);
        while let Some((frame, length)) = Frame::parse(&output[used..], 0)? {
            used += length;
            match frame.kind {
                FrameKind::Method => reply.method = frame.payload.to_vec(),
                FrameKind::Header => {
                    let header = ContentHeader::parse(frame.payload)?;
                    (reply.properties, body_size) = (header.properties.to_vec(), Some(header.body_size));
                }
                _ => reply.body.extend_from_slice(frame.payload),
            }
            if !Method::decode(&reply.method)?.has_content() || body_size == Some(reply.body.len() as u64) {
                break;
            }
        }
        Ok((reply, used))
    }
}

impl Direct {
    /// The user has logged in, from `peer`.
    pub async fn open(shared: Arc<Shared>, user: Name, vhost: Name, peer: SocketAddr) -> Result<Self> {
        let listing = ConnectionInfo {
            name: format!("{peer} -> management API"),
            node: shared.node_name.clone(),
            user: user.clone(),
            vhost: vhost.clone(),
            host: std::net::Ipv4Addr::UNSPECIFIED.into(),
            port: 0,
            peer_host: peer.ip(),
            peer_port: peer.port(),
            auth_mechanism: "HTTP".into(),
            client_properties: serde_json::json!({}),
            user_provided_name: None,
            ssl: false,
            tls: Default::default(),
            connected_at: std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64,
            frame_max: 0,
            channel_max: CHANNEL,
            timeout: 0,
            channels: 0,
            traffic: Default::default(),
        };
        let (registration, _) = shared.registry.enter(listing);
        let terms = Terms { user, vhost, channel_max: CHANNEL, ..Terms::default() };
        let connection = Connection::new(shared, terms, registration, peer);
        let mut direct = Self { connection: Some(connection.into()), input: Vec::new() };
        direct.send(&Method::ChannelOpen);
        while !matches!(direct.next().await?.method(), Some(Method::ChannelOpenOk)) {}
        Ok(direct)
    }

    /// New queues count as declared on this node.
    pub fn declare_on(&mut self, node: NodeId) {
        self.connection.iter_mut().for_each(|connection| connection.session.visitor.declares_on = node);
    }

    pub fn send(&mut self, method: &Method<'_>) {
        write_method(&mut self.input, CHANNEL, method);
    }

    pub fn send_content(&mut self, properties: &[u8], body: &[u8]) {
        write_content(&mut self.input, CHANNEL, properties, body, 1 << 20);
    }

    pub async fn call(&mut self, method: &Method<'_>) -> Result<Reply> {
        self.send(method);
        self.next().await
    }

    /// A close of the channel or the connection is an error.
    pub async fn next(&mut self) -> Result<Reply> {
        let silent =
            || refusal!(ConnectionForced, "no answer has come in time; the request may yet take effect");
        let connection = self.connection.as_mut().ok_or_else(silent)?;
        let answered = |connection: &Connection| !connection.session.output.unwritten().is_empty();
        timeout(PATIENCE, drive(connection, &mut self.input, answered)).await.map_err(|_| silent())?;
        let (reply, length) = Reply::parse(connection.session.output.unwritten())?;
        connection.written(length);
        match reply.method() {
            Some(
                Method::ChannelClose { reply_code, reply_text, .. }
                | Method::ConnectionClose { reply_code, reply_text, .. },
            ) => {
                let (code, text) = (ReplyCode::from_number(reply_code), String::from_utf8_lossy(reply_text));
                let text = text.split_once(" - ").map_or(&*text, |(_, text)| text);
                Err(AmqpError::new(code.unwrap_or(ReplyCode::InternalError), text))
            }
            _ => Ok(reply),
        }
    }

    /// Returns when all that was sent has been handed to its queues.
    pub async fn close(mut self) {
        if let Some(closing) = self.begin_close() {
            drop(closing.await);
        }
    }

    fn begin_close(&mut self) -> Option<tokio::task::JoinHandle<()>> {
        let (mut connection, mut input) = (self.connection.take()?, std::mem::take(&mut self.input));
        let closing = async move {
            drive(&mut connection, &mut input, |_| true).await;
            connection.hang_up();
            drive(&mut connection, &mut Vec::new(), Connection::is_over).await;
        };
        Some(tokio::spawn(async { drop(timeout(PATIENCE, closing).await) }))
    }
}

/// Messages that it holds go back to their queues, even if its request is dropped midway.
impl Drop for Direct {
    fn drop(&mut self) {
        self.begin_close();
    }
}

async fn drive(connection: &mut Connection, input: &mut Vec<u8>, done: impl Fn(&Connection) -> bool) {
    let metadata = connection.session.visitor.cluster.metadata.clone();
    loop {
        if !input.is_empty() || connection.has_frames_to_resume() {
            metadata.wait_for_lease().await;
            input.drain(..connection.receive(input));
        }
        connection.finish_turn();
        if done(connection) {
            return;
        } else if !connection.has_frames_to_resume() {
            connection.progress().await;
        }
    }
}
