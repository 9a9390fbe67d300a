//! `basic.publish`: assembles a message, checks it and routes it.

use std::sync::Arc;

use leveret_cluster::metadata::state::settings::MAX_TTL_MS;
use leveret_proto::{
    amqp::{ContentHeader, Frame, FrameKind, Method, Properties, RawTable, ReplyCode, Table},
    message::{MAX_DELAY_MS, Message, Messages, delay_of},
    queue::DirectReply,
};
use smallvec::SmallVec;

use super::{Channel, Mode};
use crate::{
    amqp::{
        MAX_PENDING_BYTES, direct_reply,
        errors::{Result, refusal, text},
        session::{Publishing, Session},
    },
    auth::Right,
    batcher::Class,
    routing::{self, Targets},
};

const MAX_CACHED_ROUTES: usize = 4096;
const MAX_ROUTING_KEYS: usize = 4096;
/// Matching so many keys or headers may take long, so the thread's other tasks move elsewhere.
const LABORIOUS_HEADER_BYTES: usize = 8 << 10;

#[derive(Clone, Copy)]
pub struct Address<'a> {
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
    pub mandatory: bool,
}

/// A message whose frames have not all come yet.
pub struct Content {
    exchange: Vec<u8>,
    routing_key: Vec<u8>,
    mandatory: bool,
    /// The properties and the size of the body.
    header: Option<(Vec<u8>, usize)>,
    body: Vec<u8>,
}

/// A message that waits for `tx.commit`.
pub struct Deferred {
    packed: Vec<u8>,
    route: Routed,
}

struct Routed {
    targets: Arc<Targets>,
    class: Class,
    mandatory: bool,
}

fn content_header<'a>(payload: &'a [u8], session: &Session) -> Result<ContentHeader<'a>> {
    let max = session.shared.settings.rules.max_message_bytes;
    let header = ContentHeader::parse(payload)?;
    match header.body_size {
        size if size <= max => Ok(header),
        size => {
            Err(refusal!(PreconditionFailed, "message size {size} is larger than configured max size {max}"))
        }
    }
}

impl Channel {
    /// Takes the content from `following` without a copy, if it is all there in two frames.
    pub(super) fn begin_publish(
        &mut self,
        address: Address<'_>,
        following: &mut &[u8],
        session: &mut Session,
    ) -> Result {
        let mut rest = *following;
        let mut next = |kind| {
            let (frame, length) = Frame::parse(rest, session.frame_limit()).ok()??;
            rest = &rest[length..];
            ((frame.kind, frame.channel) == (kind, self.id.number)).then_some(frame.payload)
        };
        if let Some(header) =
            next(FrameKind::Header).and_then(|payload| content_header(payload, session).ok())
            && let Some(body) = if header.body_size == 0 { Some(&[][..]) } else { next(FrameKind::Body) }
            && body.len() as u64 == header.body_size
        {
            *following = rest;
            return self.publish(address, header.properties, body, session);
        }
        let (exchange, routing_key) = (address.exchange.to_vec(), address.routing_key.to_vec());
        self.content = Some(Content {
            exchange,
            routing_key,
            mandatory: address.mandatory,
            header: None,
            body: Vec::new(),
        });
        Ok(())
    }

    pub(super) fn content_frame(&mut self, frame: Frame<'_>, session: &mut Session) -> Result {
        let Some(content) = &mut self.content else {
            return Err(refusal!(UnexpectedFrame, "expected method frame, got non method frame instead"));
        };
        match (&content.header, frame.kind) {
            (None, FrameKind::Header) => {
                let header = content_header(frame.payload, session)?;
                content.header = Some((header.properties.to_vec(), header.body_size as usize));
                // A size that is merely claimed reserves no more than this.
                content.body.reserve((header.body_size as usize).min(1 << 20));
            }
            (None, _) => {
                return Err(refusal!(
                    UnexpectedFrame,
                    "expected content header for class 60, got non content header frame instead"
                ));
            }
            (Some((_, size)), FrameKind::Body) if content.body.len() + frame.payload.len() <= *size => {
                if content.body.len() + frame.payload.len() > content.body.capacity() {
                    content.body.reserve_exact(*size - content.body.len());
                }
                content.body.extend_from_slice(frame.payload);
                session.unfinished_bytes += frame.payload.len();
                if session.unfinished_bytes > MAX_PENDING_BYTES {
                    return Err(refusal!(
                        PreconditionFailed,
                        "the connection's unfinished messages are larger than {MAX_PENDING_BYTES} bytes"
                    ));
                }
            }
            (Some((_, size)), FrameKind::Body) => {
                return Err(refusal!(FrameError, "the body is longer than the {size} bytes announced"));
            }
            _ => {
                return Err(refusal!(
                    UnexpectedFrame,
                    "expected content body, got non content body frame instead"
                ));
            }
        }
        let is_whole = content.header.as_ref().is_some_and(|(_, size)| content.body.len() == *size);
        let whole = if is_whole { self.take_content(session) } else { None };
        let Some(Content { exchange, routing_key, mandatory, header: Some((properties, _)), body }) = whole
        else {
            return Ok(());
        };
        let address = Address { exchange: &exchange, routing_key: &routing_key, mandatory };
        crate::amqp::copying(body.len(), || self.publish(address, &properties, &body, session))
    }

    pub(super) fn take_content(&mut self, session: &mut Session) -> Option<Content> {
        self.content.take().inspect(|content| session.unfinished_bytes -= content.body.len())
    }

    fn publish(
        &mut self,
        address: Address<'_>,
        raw_properties: &[u8],
        body: &[u8],
        session: &mut Session,
    ) -> Result {
        let Address { exchange, routing_key, mandatory } = address;
        let properties = Properties::parse(raw_properties)?;
        let targets = route(address, &properties, session)?;
        check_user_id(&properties, session)?;
        let ttl_ms = properties.expiration.map(parse_expiration).transpose()?;
        let rewritten = self.rewrite(&properties)?;
        let (properties_sent, hidden_keys) =
            rewritten.as_ref().map_or((raw_properties, &[][..]), |(sent, hidden)| (sent, hidden));
        let message =
            Message { exchange, routing_key, hidden_keys, properties: properties_sent, body, ttl_ms };
        if session.tracing {
            session.trace_publish(self.id.number, &message, &targets);
        }
        let route = Routed { targets, class: (&properties).into(), mandatory };
        let Mode::Transaction(transaction) = &mut self.mode else {
            self.dispatch(&message, &route, session);
            return Ok(());
        };
        transaction.bytes += message.packed_len() + size_of::<Deferred>();
        if transaction.bytes > MAX_PENDING_BYTES {
            return Err(refusal!(
                PreconditionFailed,
                "the transaction is larger than {MAX_PENDING_BYTES} bytes"
            ));
        }
        let mut packed = Vec::new();
        message.pack(&mut packed);
        transaction.publishes.push_back(Deferred { packed, route });
        Ok(())
    }

    /// The properties to pass on and the hidden keys, unless the properties go as they came.
    fn rewrite(&self, properties: &Properties<'_>) -> Result<Option<(Vec<u8>, Vec<u8>)>> {
        let wants_reply = properties.reply_to == Some(direct_reply::PSEUDO_QUEUE.as_bytes());
        if !wants_reply && properties.header("BCC").is_none() {
            return Ok(None);
        }
        let mut headers = properties.headers.map(|headers| headers.to_table());
        let hidden = Table::from_iter(
            headers.as_mut().and_then(|headers| headers.remove("BCC")).map(|keys| ("BCC", keys)),
        );
        let headers = headers.map(|headers| headers.to_bytes());
        let mut properties =
            Properties { headers: headers.as_deref().map(RawTable::parse).transpose()?, ..*properties };
        if wants_reply {
            let consumer = self.reply_consumer.as_ref();
            let (_, address) =
                consumer.ok_or_else(|| refusal!(PreconditionFailed, "fast reply consumer does not exist"))?;
            properties.reply_to = Some(address.as_bytes());
        }
        Ok(Some((properties.to_bytes(), hidden.to_bytes())))
    }

    /// Returns its size.
    pub(super) fn send_deferred(&mut self, deferred: &Deferred, session: &mut Session) -> usize {
        Messages(&deferred.packed).for_each(|message| self.dispatch(&message, &deferred.route, session));
        deferred.packed.len()
    }

    fn dispatch(&mut self, message: &Message<'_>, route: &Routed, session: &mut Session) {
        let tag = match &mut self.mode {
            Mode::Confirm(confirms) => Some(confirms.next_tag()),
            _ => None,
        };
        self.counts.publish += 1;
        self.counts.publish_confirm += u64::from(tag.is_some());
        if !route.targets.queues.is_empty() {
            self.counts.routed += route.targets.queues.len() as u64;
            self.under_way += 1;
            return session.batcher.push((self.id.into(), tag), &route.targets, route.class, message);
        }
        let Message { exchange, routing_key, .. } = *message;
        if exchange.is_empty() && direct_reply::is_address(routing_key) {
            let (address, mut data) = (String::from_utf8_lossy(routing_key), Vec::new());
            message.pack(&mut data);
            let reply =
                DirectReply { address: address.to_string(), data: data.into(), ..DirectReply::default() };
            direct_reply::send(&session.visitor.cluster, &address, reply);
        } else if route.mandatory {
            let (reply_code, reply_text) =
                (ReplyCode::NoRoute.number(), ReplyCode::NoRoute.name().as_bytes());
            self.counts.return_unroutable += 1;
            session.send_with(
                self.id.number,
                &Method::BasicReturn { reply_code, reply_text, exchange, routing_key },
                message,
            );
        } else {
            self.counts.drop_unroutable += 1;
        }
        if let (Mode::Confirm(confirms), Some(tag)) = (&mut self.mode, tag) {
            self.counts.confirm += 1;
            confirms.decide(tag..tag + 1, true);
        }
    }

    pub(super) fn published(&mut self, Publishing { tags, mut accepted, count, .. }: Publishing) {
        self.under_way -= count;
        self.failed |= accepted < count;
        let Mode::Confirm(confirms) = &mut self.mode else { return };
        self.counts.confirm += accepted;
        for tags in tags {
            let first_rejected = tags.end.min(tags.start.saturating_add(accepted));
            accepted -= first_rejected - tags.start;
            confirms.decide(tags.start..first_rejected, true);
            confirms.decide(first_rejected..tags.end, false);
        }
    }
}

fn route(address: Address<'_>, properties: &Properties<'_>, session: &mut Session) -> Result<Arc<Targets>> {
    let mut keys = SmallVec::<[_; 4]>::from_slice(&[address.routing_key]);
    for name in ["CC", "BCC"] {
        let header = properties.header(name);
        if let Some(value) = header.filter(|value| value.as_array().is_none()) {
            let kind = value.to_value().type_name();
            return Err(refusal!(
                PreconditionFailed,
                "invalid message: {{unacceptable_type_in_header,\"{name}\",{kind}}}"
            ));
        }
        keys.extend(routing::extra_keys(header));
    }
    if keys.len() > MAX_ROUTING_KEYS {
        return Err(refusal!(
            PreconditionFailed,
            "CC and BCC make more than {MAX_ROUTING_KEYS} routing keys"
        ));
    }
    let mut name = SmallVec::<[u8; 128]>::from_slice(&[address.exchange.len() as u8]);
    name.extend_from_slice(address.exchange);
    name.extend_from_slice(address.routing_key);
    let cached = session.routes.get(&name[..]);
    if let Some(targets) = cached.filter(|targets| keys.len() == 1 && !targets.by_headers) {
        return Ok(targets.clone());
    }
    let (visitor, exchange) = (&session.visitor, text(address.exchange)?);
    let (vhost, resource) = (visitor.vhost()?, visitor.exchange(exchange));
    if cached.is_none() {
        visitor.check(Right::Write, resource)?;
        if vhost.exchanges.get(exchange).ok_or_else(|| resource.not_found())?.spec.internal {
            return Err(refusal!(AccessRefused, "cannot publish to internal {resource}"));
        }
    }
    let mut find = || -> Result<_> {
        if cached.is_none() || keys.len() > 1 {
            visitor.check_topics(Right::Write, exchange, &keys, &mut session.topic_patterns)?;
        }
        Ok(Arc::new(routing::route(&visitor.state, vhost, exchange, &keys, properties)))
    };
    let is_laborious =
        properties.headers.is_some_and(|headers| headers.as_bytes().len() > LABORIOUS_HEADER_BYTES);
    let targets = if is_laborious { tokio::task::block_in_place(find) } else { find() }?;
    let is_delayed =
        || targets.queues.iter().any(|target| visitor.state.delay_queues.contains_key(&target.queue));
    if let Some(ms) = delay_of(properties).filter(|ms| *ms > MAX_DELAY_MS && is_delayed()) {
        return Err(refusal!(
            PreconditionFailed,
            "x-delay {ms} is above the longest delay, {MAX_DELAY_MS} ms"
        ));
    }
    if cached.is_none() && keys.len() == 1 {
        if session.routes.len() >= MAX_CACHED_ROUTES {
            session.routes.clear();
        }
        session.routes.insert(name.to_vec(), targets.clone());
    }
    Ok(targets)
}

fn check_user_id(properties: &Properties<'_>, session: &Session) -> Result {
    let (user, state) = (&session.visitor.user, &session.visitor.state);
    let may_impersonate =
        || state.users.get(user).is_some_and(|user| user.tags.iter().any(|tag| **tag == *"impersonator"));
    match properties.user_id {
        Some(claimed) if claimed != user.as_bytes() && !may_impersonate() => {
            let claimed = String::from_utf8_lossy(claimed);
            Err(refusal!(
                PreconditionFailed,
                "user_id property set to '{claimed}' but authenticated user was '{user}'"
            ))
        }
        _ => Ok(()),
    }
}

pub fn parse_expiration(expiration: &[u8]) -> Result<u64> {
    let expiration = String::from_utf8_lossy(expiration);
    let sign = usize::from(expiration.starts_with(['-', '+']));
    let digits = expiration[sign..].bytes().take_while(u8::is_ascii_digit).count();
    let (number, rest) = expiration.split_at(sign + digits);
    let fault = match number.parse::<i128>() {
        Ok(_) if !rest.is_empty() => format!("{{leftover_string,{rest:?}}}"),
        Ok(ms) if ms < 0 => format!("{{value_negative,{ms}}}"),
        Ok(ms) if ms > MAX_TTL_MS.into() => format!("{{value_too_large,{ms}}}"),
        Ok(ms) => return Ok(ms as u64),
        Err(_) => "no_integer".into(),
    };
    Err(refusal!(PreconditionFailed, "invalid expiration '{expiration}': {fault}"))
}
