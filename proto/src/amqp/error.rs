//! Reply codes, and the errors that carry them to a peer.

use std::fmt;

macro_rules! reply_codes {
    ($($variant:ident = $number:literal, $name:literal, $closes:literal;)*) => {
        /// The code in a `connection.close`, `channel.close` or `basic.return`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum ReplyCode { $($variant = $number,)* }

        impl ReplyCode {
            pub fn from_number(number: u16) -> Option<Self> {
                match number { $($number => Some(Self::$variant),)* _ => None }
            }

            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// Whether the error ends the whole connection even when it arose on a channel.
            pub const fn closes_connection(self) -> bool {
                match self { $(Self::$variant => $closes,)* }
            }
        }
    };
}

reply_codes! {
    Success = 200, "REPLY_SUCCESS", false;
    ContentTooLarge = 311, "CONTENT_TOO_LARGE", false;
    NoRoute = 312, "NO_ROUTE", false;
    NoConsumers = 313, "NO_CONSUMERS", false;
    ConnectionForced = 320, "CONNECTION_FORCED", true;
    InvalidPath = 402, "INVALID_PATH", true;
    AccessRefused = 403, "ACCESS_REFUSED", false;
    NotFound = 404, "NOT_FOUND", false;
    ResourceLocked = 405, "RESOURCE_LOCKED", false;
    PreconditionFailed = 406, "PRECONDITION_FAILED", false;
    FrameError = 501, "FRAME_ERROR", true;
    SyntaxError = 502, "SYNTAX_ERROR", true;
    CommandInvalid = 503, "COMMAND_INVALID", true;
    ChannelError = 504, "CHANNEL_ERROR", true;
    UnexpectedFrame = 505, "UNEXPECTED_FRAME", true;
    ResourceError = 506, "RESOURCE_ERROR", true;
    NotAllowed = 530, "NOT_ALLOWED", true;
    NotImplemented = 540, "NOT_IMPLEMENTED", true;
    InternalError = 541, "INTERNAL_ERROR", true;
}

impl ReplyCode {
    pub const fn number(self) -> u16 {
        self as u16
    }
}

/// A refusal to send to the peer. `text` is the explanation alone, without the code's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AmqpError {
    pub code: ReplyCode,
    pub text: String,
}

impl AmqpError {
    pub fn new(code: ReplyCode, text: impl Into<String>) -> Self {
        Self { code, text: text.into() }
    }

    /// `NAME - text`, ending in `...` if it had to be cut to fit a short string.
    pub fn reply_text(&self) -> String {
        let mut text = self.to_string();
        if text.len() > 255 {
            // Clients decode this as UTF-8, so half a character would hide the real error.
            text.truncate(text.floor_char_boundary(252));
            text.push_str("...");
        }
        text
    }
}

impl fmt::Display for AmqpError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} - {}", self.code.name(), self.text)
    }
}

impl std::error::Error for AmqpError {}

/// Why some bytes are not AMQP. Every one of these ends the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("unknown frame type {0}")]
    UnknownFrameKind(u8),
    #[error("frame_too_large: a payload of {size} bytes exceeds the frame_max of {frame_max}")]
    FrameTooLarge { size: u32, frame_max: u32 },
    #[error("invalid frame end marker {0}")]
    BadFrameEnd(u8),
    #[error("unknown method {method_id} of class {class_id}")]
    UnknownMethod { class_id: u16, method_id: u16 },
    #[error("expected content header for class 60, got one for class {0} instead")]
    WrongContentClass(u16),
    #[error("cannot decode frame: it ends inside a field")]
    Truncated,
    #[error("cannot decode frame: bytes follow its last field")]
    TrailingBytes,
    #[error("unknown field type {0:#04x} in a table")]
    UnknownFieldType(u8),
    #[error("tables and arrays are nested more than {} deep", super::MAX_NESTING)]
    TooDeep,
}

impl DecodeError {
    pub fn code(self) -> ReplyCode {
        match self {
            Self::UnknownFieldType(_) | Self::TooDeep => ReplyCode::SyntaxError,
            Self::WrongContentClass(_) => ReplyCode::UnexpectedFrame,
            _ => ReplyCode::FrameError,
        }
    }
}

impl From<DecodeError> for AmqpError {
    fn from(error: DecodeError) -> Self {
        Self::new(error.code(), error.to_string())
    }
}
