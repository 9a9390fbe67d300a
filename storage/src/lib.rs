//! Bytes on disk: the journal that all of a node's queues share, and the Raft log. Calls only `proto`.
