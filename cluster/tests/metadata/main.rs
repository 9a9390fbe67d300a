//! Several nodes in one process, on loopback. Each has a runtime of its own: dropping it is a kill, and
//! blocking it is a freeze.

mod changes;
mod failover;
mod formation;
mod harness;
mod links;
mod proxy;
mod removal;
