//! Several nodes: forming a cluster, mirroring, and faults that need no root.

mod formation;
mod policies;
mod promotion;
mod story;
