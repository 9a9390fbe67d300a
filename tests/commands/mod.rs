//! The commands of the binary, and the management API behind `ctl`.

mod access;
mod api;
mod ctl;
mod definitions;
mod http;
mod migrate;
mod settings;
mod tools;
mod verbs;
