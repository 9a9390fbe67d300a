//! AMQP 0-9-1 as RabbitMQ speaks it, for either end of a connection.
//!
//! Decoding borrows from the input, and encoding appends to any `BufMut`. Only the field tables of
//! methods are owned, so publishing, delivering and acknowledging allocate nothing.

mod byte_string;
mod error;
pub mod frame;
mod json;
mod method;
mod properties;
mod raw_table;
mod table;
mod value;
mod wire;

pub use byte_string::ByteString;
pub use error::{AmqpError, DecodeError, ReplyCode};
pub use frame::{Frame, FrameKind};
pub use json::JsonError;
pub use method::Method;
pub use properties::{ContentHeader, Properties};
pub use raw_table::{Fingerprint, MAX_NESTING, RawTable, RawValue};
pub use table::Table;
pub use value::Value;
