//! Refusals in RabbitMQ's words, which clients match on.

use std::fmt;

use leveret_proto::amqp::{AmqpError, ReplyCode};

pub type Result<T = ()> = std::result::Result<T, AmqpError>;

macro_rules! refusal {
    ($code:ident, $($text:tt)*) => {
        leveret_proto::amqp::AmqpError::new(leveret_proto::amqp::ReplyCode::$code, format!($($text)*))
    };
}
pub(super) use refusal;

/// A queue or an exchange.
#[derive(Clone, Copy)]
pub struct Resource<'a> {
    pub kind: &'static str,
    pub name: &'a str,
    pub vhost: &'a str,
}

impl fmt::Display for Resource<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} '{}' in vhost '{}'", self.kind, self.name, self.vhost)
    }
}

impl Resource<'_> {
    pub fn not_found(self) -> AmqpError {
        refusal!(NotFound, "no {self}")
    }

    pub fn locked(self) -> AmqpError {
        refusal!(
            ResourceLocked,
            "cannot obtain exclusive access to locked {self}. It could be originally declared on another connection \
             or the exclusive property value does not match that of the original declaration."
        )
    }

    pub fn inequivalent(
        self,
        what: &str,
        received: impl fmt::Display,
        current: impl fmt::Display,
    ) -> AmqpError {
        refusal!(
            PreconditionFailed,
            "inequivalent arg '{what}' for {self}: received {received} but current is {current}"
        )
    }
}

pub fn text(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(|_| AmqpError::new(ReplyCode::FrameError, "Malformed UTF-8 in shortstr"))
}
