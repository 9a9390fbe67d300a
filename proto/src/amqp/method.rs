//! The table of methods, from which their type, decoder, encoder and names all come.

use bytes::BufMut;

use super::wire::{Reader, Writer};
use super::{DecodeError, Table};

macro_rules! field_type {
    (bit, $life:lifetime) => {
        bool
    };
    (octet, $life:lifetime) => {
        u8
    };
    (short, $life:lifetime) => {
        u16
    };
    (long, $life:lifetime) => {
        u32
    };
    (longlong, $life:lifetime) => {
        u64
    };
    (shortstr, $life:lifetime) => {
        &$life[u8]
    };
    (longstr, $life:lifetime) => {
        &$life[u8]
    };
    (table, $life:lifetime) => {
        Table
    };
}

/// A row is `Variant = (class, method, name) [reserved] { fields } [reserved];`. Reserved fields are
/// skipped when read, and written empty unless the row gives a value.
macro_rules! methods {
    ($(
        $variant:ident = ($class:literal, $method:literal, $name:literal)
        $([$($before:ident $(= $fixed:literal)?)*])? $({ $($field:ident: $kind:ident),* } $([$($after:ident)*])?)?;
    )*) => {
        /// The payload of a method frame. Short strings longer than 255 bytes are cut when encoded.
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub enum Method<'a> {
            $($variant $({ $($field: field_type!($kind, 'a)),* })?,)*
        }

        impl<'a> Method<'a> {
            /// The class id, method id and name of every method.
            pub const ALL: &'static [(u16, u16, &'static str)] = &[$(($class, $method, $name)),*];

            pub fn decode(payload: &'a [u8]) -> Result<Self, DecodeError> {
                let mut reader = Reader::new(payload);
                let method = match (reader.short()?, reader.short()?) {
                    $(($class, $method) => {
                        $($(reader.$before()?;)*)?
                        $($(let $field = reader.$kind()?;)* $($(reader.$after()?;)*)?)?
                        Self::$variant $({ $($field),* })?
                    })*
                    (class_id, method_id) => return Err(DecodeError::UnknownMethod { class_id, method_id }),
                };
                reader.finish()?;
                Ok(method)
            }

            // Inlined so that a caller who names the variant is left with that arm alone.
            #[inline(always)]
            fn write(&self, writer: &mut Writer<'_, impl BufMut>) {
                match self {
                    $(Self::$variant $({ $($field),* })? => {
                        writer.long(&($class << 16 | $method));
                        $($(writer.$before(reserved!($before $($fixed)?));)*)?
                        $($(writer.$kind($field);)* $($(writer.$after(reserved!($after));)*)?)?
                        writer.end_bits();
                    })*
                }
            }

            /// The class id and the method id.
            pub fn ids(&self) -> (u16, u16) {
                match self { $(Self::$variant { .. } => ($class, $method),)* }
            }

            /// The name in the specification, such as `queue.declare-ok`.
            pub fn name(&self) -> &'static str {
                match self { $(Self::$variant { .. } => $name,)* }
            }
        }
    };
}

macro_rules! reserved {
    ($kind:ident $fixed:literal) => {
        &$fixed
    };
    (bit) => {
        &false
    };
    (short) => {
        &0
    };
    ($string:ident) => {
        b""
    };
}

methods! {
    ConnectionStart = (10, 10, "connection.start") {
        version_major: octet, version_minor: octet, server_properties: table, mechanisms: longstr,
        locales: longstr
    };
    ConnectionStartOk = (10, 11, "connection.start-ok") {
        client_properties: table, mechanism: shortstr, response: longstr, locale: shortstr
    };
    ConnectionSecure = (10, 20, "connection.secure") { challenge: longstr };
    ConnectionSecureOk = (10, 21, "connection.secure-ok") { response: longstr };
    ConnectionTune = (10, 30, "connection.tune") { channel_max: short, frame_max: long, heartbeat: short };
    ConnectionTuneOk = (10, 31, "connection.tune-ok") {
        channel_max: short, frame_max: long, heartbeat: short
    };
    ConnectionOpen = (10, 40, "connection.open") { virtual_host: shortstr } [shortstr bit];
    ConnectionOpenOk = (10, 41, "connection.open-ok") [shortstr];
    ConnectionClose = (10, 50, "connection.close") {
        reply_code: short, reply_text: shortstr, class_id: short, method_id: short
    };
    ConnectionCloseOk = (10, 51, "connection.close-ok");
    ConnectionBlocked = (10, 60, "connection.blocked") { reason: shortstr };
    ConnectionUnblocked = (10, 61, "connection.unblocked");
    ConnectionUpdateSecret = (10, 70, "connection.update-secret") { new_secret: longstr, reason: shortstr };
    ConnectionUpdateSecretOk = (10, 71, "connection.update-secret-ok");

    ChannelOpen = (20, 10, "channel.open") [shortstr];
    ChannelOpenOk = (20, 11, "channel.open-ok") [longstr];
    ChannelFlow = (20, 20, "channel.flow") { active: bit };
    ChannelFlowOk = (20, 21, "channel.flow-ok") { active: bit };
    ChannelClose = (20, 40, "channel.close") {
        reply_code: short, reply_text: shortstr, class_id: short, method_id: short
    };
    ChannelCloseOk = (20, 41, "channel.close-ok");

    AccessRequest = (30, 10, "access.request") {
        realm: shortstr, exclusive: bit, passive: bit, active: bit, write: bit, read: bit
    };
    AccessRequestOk = (30, 11, "access.request-ok") [short = 1];

    ExchangeDeclare = (40, 10, "exchange.declare") [short] {
        exchange: shortstr, kind: shortstr, passive: bit, durable: bit, auto_delete: bit, internal: bit,
        no_wait: bit, arguments: table
    };
    ExchangeDeclareOk = (40, 11, "exchange.declare-ok");
    ExchangeDelete = (40, 20, "exchange.delete") [short] { exchange: shortstr, if_unused: bit, no_wait: bit };
    ExchangeDeleteOk = (40, 21, "exchange.delete-ok");
    ExchangeBind = (40, 30, "exchange.bind") [short] {
        destination: shortstr, source: shortstr, routing_key: shortstr, no_wait: bit, arguments: table
    };
    ExchangeBindOk = (40, 31, "exchange.bind-ok");
    ExchangeUnbind = (40, 40, "exchange.unbind") [short] {
        destination: shortstr, source: shortstr, routing_key: shortstr, no_wait: bit, arguments: table
    };
    ExchangeUnbindOk = (40, 51, "exchange.unbind-ok");

    QueueDeclare = (50, 10, "queue.declare") [short] {
        queue: shortstr, passive: bit, durable: bit, exclusive: bit, auto_delete: bit, no_wait: bit,
        arguments: table
    };
    QueueDeclareOk = (50, 11, "queue.declare-ok") {
        queue: shortstr, message_count: long, consumer_count: long
    };
    QueueBind = (50, 20, "queue.bind") [short] {
        queue: shortstr, exchange: shortstr, routing_key: shortstr, no_wait: bit, arguments: table
    };
    QueueBindOk = (50, 21, "queue.bind-ok");
    QueuePurge = (50, 30, "queue.purge") [short] { queue: shortstr, no_wait: bit };
    QueuePurgeOk = (50, 31, "queue.purge-ok") { message_count: long };
    QueueDelete = (50, 40, "queue.delete") [short] {
        queue: shortstr, if_unused: bit, if_empty: bit, no_wait: bit
    };
    QueueDeleteOk = (50, 41, "queue.delete-ok") { message_count: long };
    QueueUnbind = (50, 50, "queue.unbind") [short] {
        queue: shortstr, exchange: shortstr, routing_key: shortstr, arguments: table
    };
    QueueUnbindOk = (50, 51, "queue.unbind-ok");

    BasicQos = (60, 10, "basic.qos") { prefetch_size: long, prefetch_count: short, global: bit };
    BasicQosOk = (60, 11, "basic.qos-ok");
    BasicConsume = (60, 20, "basic.consume") [short] {
        queue: shortstr, consumer_tag: shortstr, no_local: bit, no_ack: bit, exclusive: bit, no_wait: bit,
        arguments: table
    };
    BasicConsumeOk = (60, 21, "basic.consume-ok") { consumer_tag: shortstr };
    BasicCancel = (60, 30, "basic.cancel") { consumer_tag: shortstr, no_wait: bit };
    BasicCancelOk = (60, 31, "basic.cancel-ok") { consumer_tag: shortstr };
    BasicPublish = (60, 40, "basic.publish") [short] {
        exchange: shortstr, routing_key: shortstr, mandatory: bit, immediate: bit
    };
    BasicReturn = (60, 50, "basic.return") {
        reply_code: short, reply_text: shortstr, exchange: shortstr, routing_key: shortstr
    };
    BasicDeliver = (60, 60, "basic.deliver") {
        consumer_tag: shortstr, delivery_tag: longlong, redelivered: bit, exchange: shortstr,
        routing_key: shortstr
    };
    BasicGet = (60, 70, "basic.get") [short] { queue: shortstr, no_ack: bit };
    BasicGetOk = (60, 71, "basic.get-ok") {
        delivery_tag: longlong, redelivered: bit, exchange: shortstr, routing_key: shortstr,
        message_count: long
    };
    BasicGetEmpty = (60, 72, "basic.get-empty") [shortstr];
    BasicAck = (60, 80, "basic.ack") { delivery_tag: longlong, multiple: bit };
    BasicReject = (60, 90, "basic.reject") { delivery_tag: longlong, requeue: bit };
    BasicRecoverAsync = (60, 100, "basic.recover-async") { requeue: bit };
    BasicRecover = (60, 110, "basic.recover") { requeue: bit };
    BasicRecoverOk = (60, 111, "basic.recover-ok");
    BasicNack = (60, 120, "basic.nack") { delivery_tag: longlong, multiple: bit, requeue: bit };

    ConfirmSelect = (85, 10, "confirm.select") { no_wait: bit };
    ConfirmSelectOk = (85, 11, "confirm.select-ok");

    TxSelect = (90, 10, "tx.select");
    TxSelectOk = (90, 11, "tx.select-ok");
    TxCommit = (90, 20, "tx.commit");
    TxCommitOk = (90, 21, "tx.commit-ok");
    TxRollback = (90, 30, "tx.rollback");
    TxRollbackOk = (90, 31, "tx.rollback-ok");
}

impl Method<'_> {
    pub fn class_id(&self) -> u16 {
        self.ids().0
    }

    pub fn method_id(&self) -> u16 {
        self.ids().1
    }

    /// Whether a content header and a body follow.
    pub fn has_content(&self) -> bool {
        matches!(
            self,
            Self::BasicPublish { .. }
                | Self::BasicReturn { .. }
                | Self::BasicDeliver { .. }
                | Self::BasicGetOk { .. }
        )
    }

    #[inline]
    pub fn encoded_len(&self) -> usize {
        Writer::measure(|writer| self.write(writer))
    }

    /// Appends the payload alone; [`write_method`](super::frame::write_method) frames it.
    #[inline]
    pub fn encode(&self, out: &mut impl BufMut) {
        self.write(&mut Writer::new(out));
    }
}
