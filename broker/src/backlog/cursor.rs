//! How far a job has come. Clients get it as text, and give it back unchanged.

use std::{fmt, str::FromStr};

use leveret_proto::MessageId;

#[derive(Clone, Copy)]
pub struct Cursor {
    pub from: MessageId,
    /// How many more messages the job may look at.
    pub left: u64,
}

impl fmt::Display for Cursor {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:x}-{:x}-{:x}", self.from.series, self.from.index, self.left)
    }
}

impl FromStr for Cursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let numbers: Option<Vec<_>> =
            text.split('-').map(|part| u64::from_str_radix(part, 16).ok()).collect();
        match numbers.as_deref() {
            Some(&[series, index, left]) if index < u64::MAX => {
                Ok(Self { from: MessageId { series, index }, left })
            }
            _ => Err("the cursor is not one that an earlier answer gave"),
        }
    }
}
