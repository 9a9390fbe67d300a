//! A blocking client that can send any bytes, which no library would.

use std::{
    collections::VecDeque,
    io::{BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpStream},
    sync::Arc,
    time::Duration,
};

use leveret_proto::amqp::{
    ContentHeader, Method, Properties, Table, Value,
    frame::{PROTOCOL_HEADER, write_content, write_method},
};

use rustls::{ClientConfig, ClientConnection, StreamOwned};

const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Login {
    pub address: SocketAddr,
    pub vhost: String,
    pub mechanism: &'static str,
    pub response: Vec<u8>,
    pub frame_max: u32,
    pub understands_cancel: bool,
    /// Sent before all else.
    pub preamble: Vec<u8>,
    pub tls: Option<Arc<ClientConfig>>,
}

pub trait Stream: Read + Write + Send {}

impl<T: Read + Write + Send> Stream for T {}

pub fn secured(socket: TcpStream, tls: Arc<ClientConfig>) -> Box<dyn Stream> {
    Box::new(StreamOwned::new(ClientConnection::new(tls, "localhost".try_into().unwrap()).unwrap(), socket))
}

/// Works on channel 1, and opens it again whenever the broker has closed it.
pub struct Client {
    socket: BufReader<Box<dyn Stream>>,
    frame_max: u32,
    /// What came unasked while a reply was awaited.
    pub backlog: VecDeque<Received>,
    /// Publishes so far, if the channel confirms.
    pub published: Option<u64>,
}

#[derive(Debug, Default)]
pub struct Received {
    payload: Vec<u8>,
    pub properties: Vec<u8>,
    pub body: Vec<u8>,
}

#[derive(Debug, PartialEq)]
pub struct Refusal {
    pub code: u16,
    pub text: String,
    pub ends_connection: bool,
}

impl Login {
    pub fn guest(address: SocketAddr, vhost: &str) -> Self {
        let (vhost, response) = (vhost.to_owned(), b"\0guest\0guest".to_vec());
        Self {
            address,
            vhost,
            mechanism: "PLAIN",
            response,
            frame_max: 131_072,
            understands_cancel: true,
            preamble: Vec::new(),
            tls: None,
        }
    }

    pub fn dial(&self) -> Client {
        let mut socket = TcpStream::connect(self.address).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.write_all(&self.preamble).unwrap();
        let socket = BufReader::new(match self.tls.clone() {
            Some(tls) => secured(socket, tls),
            None => Box::new(socket),
        });
        Client { socket, frame_max: self.frame_max, backlog: VecDeque::new(), published: None }
    }

    pub fn try_connect(&self) -> Result<Client, Refusal> {
        let mut client = self.dial();
        client.send_bytes(&PROTOCOL_HEADER);
        if client.socket.fill_buf().ok().is_none_or(<[u8]>::is_empty) {
            return Err(Refusal { code: 0, text: "no answer".into(), ends_connection: true });
        }
        client.reply()?;
        let capabilities = Table::new()
            .with("consumer_cancel_notify", self.understands_cancel)
            .with("connection.blocked", true)
            .with("authentication_failure_close", true);
        let start = Method::ConnectionStartOk {
            client_properties: Table::new().with("capabilities", capabilities),
            mechanism: self.mechanism.as_bytes(),
            response: &self.response,
            locale: b"en_US",
        };
        client.send_on(0, &start);
        client.reply()?;
        client.send_on(
            0,
            &Method::ConnectionTuneOk { channel_max: 0, frame_max: self.frame_max, heartbeat: 0 },
        );
        client.send_on(0, &Method::ConnectionOpen { virtual_host: self.vhost.as_bytes() });
        client.reply()?;
        client.try_call(&Method::ChannelOpen)?;
        Ok(client)
    }

    pub fn connect(&self) -> Client {
        self.try_connect().unwrap()
    }
}

impl Received {
    pub fn method(&self) -> Method<'_> {
        Method::decode(&self.payload).unwrap()
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    pub fn tag(&self) -> u64 {
        self.delivery().0
    }

    pub fn redelivered(&self) -> bool {
        self.delivery().1
    }

    fn delivery(&self) -> (u64, bool) {
        match self.method() {
            Method::BasicDeliver { delivery_tag, redelivered, .. }
            | Method::BasicGetOk { delivery_tag, redelivered, .. } => (delivery_tag, redelivered),
            other => panic!("{other:?} is not a delivery"),
        }
    }

    pub fn properties(&self) -> Properties<'_> {
        Properties::parse(&self.properties).unwrap()
    }

    pub fn header(&self, name: &str) -> Option<Value> {
        self.properties().header(name).map(|value| value.to_value())
    }

    /// The queue, reason and count of each `x-death` entry.
    pub fn deaths(&self) -> Vec<String> {
        let describe = |death: &Value| {
            let field = |name| death.as_table().unwrap().get(name).unwrap();
            let text = |name| field(name).as_str().unwrap();
            format!("{} {} {}", text("queue"), text("reason"), field("count").as_i64().unwrap())
        };
        self.header("x-death").unwrap().as_array().unwrap().iter().map(describe).collect()
    }
}

impl Client {
    pub fn send_bytes(&mut self, bytes: &[u8]) {
        self.socket.get_mut().write_all(bytes).unwrap();
    }

    pub fn send_on(&mut self, channel: u16, method: &Method<'_>) {
        let mut bytes = Vec::new();
        write_method(&mut bytes, channel, method);
        self.send_bytes(&bytes);
    }

    pub fn send(&mut self, method: &Method<'_>) {
        self.send_on(1, method);
    }

    pub fn publish_frames(
        &self,
        (exchange, key): (&str, &str),
        properties: &Properties<'_>,
        body: &[u8],
    ) -> Vec<u8> {
        let (exchange, routing_key, mut bytes) = (exchange.as_bytes(), key.as_bytes(), Vec::new());
        write_method(
            &mut bytes,
            1,
            &Method::BasicPublish { exchange, routing_key, mandatory: false, immediate: false },
        );
        write_content(&mut bytes, 1, &properties.to_bytes(), body, self.frame_max);
        bytes
    }

    pub fn read_to_end(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.socket.read_to_end(&mut bytes).unwrap();
        bytes
    }

    fn read_frame(&mut self) -> Vec<u8> {
        let mut head = [0; 7];
        self.socket.read_exact(&mut head).expect("the broker should send more");
        let mut payload = vec![0; u32::from_be_bytes(*head.last_chunk().unwrap()) as usize];
        self.socket.read_exact(&mut payload).unwrap();
        self.socket.read_exact(&mut [0]).unwrap();
        payload
    }

    /// Reads until something is wanted, and keeps the rest.
    pub fn wait_for(&mut self, wanted: impl Fn(&Method<'_>) -> bool) -> Result<Received, Refusal> {
        if let Some(at) = self.backlog.iter().position(|received| wanted(&received.method())) {
            return Ok(self.backlog.remove(at).unwrap());
        }
        loop {
            let mut received = Received { payload: self.read_frame(), ..Received::default() };
            if received.method().has_content() {
                let header = self.read_frame();
                let header = ContentHeader::parse(&header).unwrap();
                received.properties = header.properties.to_vec();
                while (received.body.len() as u64) < header.body_size {
                    received.body.extend_from_slice(&self.read_frame());
                }
            }
            let refusal = |code, text, ends_connection| {
                Err(Refusal { code, text: String::from_utf8_lossy(text).into(), ends_connection })
            };
            match received.method() {
                Method::ConnectionClose { reply_code, reply_text, .. } => {
                    return refusal(reply_code, reply_text, true);
                }
                Method::ChannelClose { reply_code, reply_text, .. } => {
                    self.send(&Method::ChannelCloseOk);
                    self.reopen();
                    return refusal(reply_code, reply_text, false);
                }
                method if wanted(&method) => return Ok(received),
                _ => {}
            }
            self.backlog.push_back(received);
        }
    }

    pub fn reopen(&mut self) {
        (self.backlog, self.published) = Default::default();
        self.call(&Method::ChannelOpen);
    }

    pub fn reply(&mut self) -> Result<Received, Refusal> {
        let unasked = ["basic.deliver", "basic.return", "basic.cancel", "basic.ack", "basic.nack"];
        self.wait_for(|method| !unasked.contains(&method.name()))
    }

    pub fn try_call(&mut self, method: &Method<'_>) -> Result<Received, Refusal> {
        self.send(method);
        self.reply()
    }

    #[track_caller]
    pub fn call(&mut self, method: &Method<'_>) -> Received {
        self.try_call(method).unwrap()
    }
}
