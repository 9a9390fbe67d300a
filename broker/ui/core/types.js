// The API's answers, as far as the pages read them.

/**
 * `load` runs every few seconds, and `view` gets its latest result.
 * @typedef {{title: string, load: () => Promise<any>, view: (data: any) => import('./dom.js').Child}} Page
 */

/**
 * @template T
 * @typedef {{items: T[], page: number, page_count: number, page_size: number, filtered_count: number,
 *   total_count: number}} Paged
 */

/**
 * @typedef {Record<string, unknown>} Table
 * @typedef {Record<string, {rate: number} | undefined>} Stats
 * @typedef {{vhost: string, name: string}} Named
 * @typedef {{messages?: number, messages_ready?: number, messages_unacknowledged?: number}} Lengths
 *
 * @typedef {{cluster_name: string, node: string, leveret_version: string, exchange_types: {name: string}[],
 *   object_totals: Record<string, number>, queue_totals: Lengths, message_stats: Stats}} Overview
 *
 * @typedef {{queues: number, down: number, short_of_copies: number, syncing: number, moving: number,
 *   nodes: {name: string, leads: number, copies: number}[]}} Cluster
 *
 * @typedef {{name: string, running: boolean, being_drained: boolean, witness: boolean, zone: string | null,
 *   metadata_leader: boolean, cluster_address: string, uptime?: number, connections?: number, mem_used?: number,
 *   mem_limit?: number, mem_alarm?: boolean, disk_free?: number, disk_free_alarm?: boolean,
 *   listeners?: {protocol: string, ip_address: string, port: number}[]}} ClusterNode
 *
 * @typedef {{at_ms: number, kind: string, node: string, queues: number}} ClusterEvent
 *
 * @typedef {{node: string, role: 'leader' | 'mirror' | 'retained', up: boolean, in_sync: boolean,
 *   syncing?: boolean, lacking?: number | null, progress?: number | null}} Copy
 *
 * @typedef {Named & Lengths & {type: string, durable: boolean, auto_delete: boolean, exclusive: boolean,
 *   arguments: Table, policy: string | null, effective_policy_definition: Table, node: string, state: string,
 *   down_reason?: string, moving_to?: string, copies: Copy[], copies_wanted: number, copies_missing: number,
 *   consumers?: number, message_bytes?: number, messages_delayed?: number, messages_damaged?: number,
 *   oldest_message_age_ms?: number | null, seconds_to_drain?: number | null, message_stats?: Stats}} Queue
 *
 * @typedef {Queue & {consumer_details: Consumer[],
 *   matching_policies: (Policy & {operator: boolean, applies: boolean})[]}} QueueDetails
 *
 * @typedef {{consumer_tag: string, queue: Named, ack_required: boolean, exclusive: boolean, prefetch_count: number,
 *   activity_status: string, channel_details: {name: string, user: string}}} Consumer
 *
 * @typedef {{exchange: string, routing_key: string, redelivered: boolean, unacked: boolean, queued_at?: number,
 *   properties: Table & {headers?: Table}, payload: string, payload_encoding: string, payload_bytes: number}} Message
 *
 * @typedef {Named & {type: string, durable: boolean, auto_delete: boolean, internal: boolean, arguments: Table,
 *   policy?: string, messages_delayed?: number}} Exchange
 *
 * @typedef {{vhost: string, source: string, destination: string, destination_type: 'queue' | 'exchange',
 *   routing_key: string, arguments: Table, properties_key: string}} Binding
 *
 * @typedef {Named & {user: string, node: string, state: string, user_provided_name: string | null, ssl: boolean,
 *   ssl_protocol: string | null, peer_cert_subject: string | null, auth_mechanism: string, channels: number,
 *   connected_at: number, timeout: number, frame_max: number, client_properties: Table,
 *   recv_oct_details: {rate: number}, send_oct_details: {rate: number}}} Connection
 *
 * @typedef {Named & {user: string, node: string, state: string, confirm: boolean, transactional: boolean,
 *   prefetch_count: number, consumer_count: number, messages_unacknowledged: number, messages_unconfirmed: number,
 *   message_stats: Stats, connection_details: {name: string}, consumer_details?: Consumer[]}} Channel
 *
 * @typedef {Named & {pattern: string, 'apply-to': string, priority: number, definition: Table}} Policy
 * @typedef {{policy: string | null, copies: number, definition: Table}} Standing
 * @typedef {{queues: {name: string, before: Standing, after: Standing, loses: string[], gains: string[]}[],
 *   exchanges: {name: string, before: string | null, after: string | null}[],
 *   outranked: {name: string, by: string}[]}} Effect
 *
 * @typedef {{name: string, tags: string[], password_hash?: string, hashing_algorithm?: string,
 *   limits?: Record<string, number>}} User
 * @typedef {Lengths & {name: string, description: string, tags: string[], default_queue_type: string,
 *   message_stats: Stats}} Vhost
 * @typedef {{user: string, vhost: string, configure?: string, exchange?: string, write: string, read: string}} Permission
 * @typedef {{counts: Record<string, number>, errors: string[], conflicts: string[], warnings: string[]}} ImportReport
 */

// oxlint-disable-next-line unicorn/require-module-specifiers -- only a module can export types
export {};
