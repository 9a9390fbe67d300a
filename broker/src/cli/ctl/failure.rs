//! Why a verb failed, with the exit code that `rabbitmqctl` has for it.

use std::fmt::Display;

pub const USAGE: u8 = 64;
pub const DATA: u8 = 65;
pub const NO_USER: u8 = 67;
pub const UNAVAILABLE: u8 = 69;
pub const SOFTWARE: u8 = 70;
pub const TIMED_OUT: u8 = 75;
pub const NO_PERMISSION: u8 = 77;

pub type Result<T = (), E = Failure> = std::result::Result<T, E>;

pub struct Failure {
    pub code: u8,
    pub message: String,
}

impl Failure {
    pub fn new(code: u8, message: impl Display) -> Self {
        Self { code, message: message.to_string() }
    }

    pub fn error(code: u8, cause: impl Display) -> Self {
        Self::new(code, format_args!("Error:\n{cause}"))
    }

    pub fn usage(cause: impl Display) -> Self {
        Self::new(USAGE, format_args!("Error (argument validation): {cause}"))
    }

    pub fn bad_argument(cause: impl Display) -> Self {
        Self { code: DATA, ..Self::usage(format_args!("Bad argument: {cause}")) }
    }

    pub fn no_vhost(name: &str) -> Self {
        Self::new(DATA, format_args!("Virtual host '{name}' does not exist"))
    }
}

impl From<clap::Error> for Failure {
    fn from(error: clap::Error) -> Self {
        Self::usage(error.to_string().trim_start_matches("error: "))
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        let timed_out = matches!(error.downcast_ref(), Some(ureq::Error::Timeout(_)));
        Self::error(if timed_out { TIMED_OUT } else { UNAVAILABLE }, format_args!("{error:#}"))
    }
}
