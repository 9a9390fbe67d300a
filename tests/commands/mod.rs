//! The commands of the binary, and the management API behind `ctl`.

mod ctl;
mod http;
mod settings;
mod tools;
