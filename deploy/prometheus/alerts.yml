# For /metrics of every node, with one job for each cluster. RabbitMQ serves the rabbitmq_ names too, so rules
# on those are joined to leveret_ready.
groups:
  - name: leveret-nodes
    rules:
      - alert: LeveretNodeUnreachable
        expr: up == 0 and on (job, instance) last_over_time(leveret_ready[1d])
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} serves no metrics"
          description: Its process or its network is down, it was stopped by stop_app, or its disk has failed.

      - alert: LeveretMemberDown
        expr: max by (job) (rabbitmq_unreachable_cluster_peers_count and on (job, instance) leveret_ready == 1) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Members that are down: {{ $value }}"
          description: cluster_status names them. Start them, or remove them with forget_cluster_node.

      - alert: LeveretNodeNotReady
        expr: leveret_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} runs, but serves no clients"
          description: It is drained, or out of touch with a majority. Its log says which.

      - alert: LeveretClusterDown
        expr: max by (job) (last_over_time(leveret_ready[1d])) unless on (job) leveret_ready == 1
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: No node serves clients
          description: A majority of the nodes must run and reach each other.

      - alert: LeveretElectionsFrequent
        expr: max by (job) (delta(leveret_raft_term[15m])) > 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The nodes keep electing a new Raft leader
          description: Look for a network that drops packets, or a node that is short of CPU.

  - name: leveret-replication
    rules:
      # A node that is not ready may have an old view of the cluster.
      - alert: LeveretQueuesDown
        expr: max by (job) (leveret_queues_down and on (job, instance) leveret_ready == 1) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Queues without a leader: {{ $value }}"
          description: list_unresponsive_queues names them, and explain_queue names the node that each waits for.

      - alert: LeveretQueuesMissingCopies
        expr: sum by (job) (leveret_queues_missing_copies) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Queues with fewer copies in sync than their policy asks for: {{ $value }}"
          description: Too few nodes run, a mirror is still filling, or ha-sync-mode is manual.

      - alert: LeveretSyncStalled
        expr: leveret_queue_sync_remaining_messages > 0 and delta(leveret_queue_sync_remaining_messages[5m]) >= 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "New mirrors of the queues on {{ $labels.instance }} are not catching up"
          description: If ha-sync-mode is manual, run sync_queue. Otherwise look at the mirrors' disks.

      - alert: LeveretMirrorsLagging
        expr: leveret_queue_mirror_lag_messages > 50000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Mirrors of the queues on {{ $labels.instance }} are behind"
          description: Confirms wait for the slowest mirror's disk and network.

      - alert: LeveretFailover
        expr: sum by (job) (increase(leveret_failovers_total[10m])) > 0
        labels: {severity: info}
        annotations:
          summary: Mirrors have taken queues over from a failed leader
          description: The logs name the node that failed.

      - alert: LeveretMessagesDamaged
        expr: leveret_queue_messages_damaged > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has damaged messages that no running mirror can replace"
          description: Start any node that is down, since it may have good copies, and check this node's disk.

  - name: leveret-resources
    rules:
      - alert: LeveretMemoryAlarm
        expr: rabbitmq_alarms_memory_used_watermark == 1 and on (job, instance) leveret_ready
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is above its memory limit"
          description: Publishers are blocked on every node.

      - alert: LeveretDiskAlarm
        expr: rabbitmq_alarms_free_disk_space_watermark == 1 and on (job, instance) leveret_ready
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is below its limit of free disk space"
          description: Publishers are blocked on every node.

      - alert: LeveretDiskFilling
        expr: >
          predict_linear(rabbitmq_disk_space_available_bytes[30m], 4 * 3600) < rabbitmq_disk_space_available_limit_bytes
          and on (job, instance) leveret_ready
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} will be full within four hours"
          description: list_queues shows which backlog grows.

      - alert: LeveretDiskSlow
        expr: rate(leveret_disk_sync_seconds_total[5m]) / rate(leveret_disk_syncs_total[5m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A sync takes over 100 ms on {{ $labels.instance }}"
          description: Every confirm of a queue with a copy there waits that long.

      - alert: LeveretDescriptorsLow
        expr: rabbitmq_process_open_fds / rabbitmq_process_max_fds > 0.8 and on (job, instance) leveret_ready
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses over 80% of its file descriptors"
          description: Raise the limit, or find the client that leaves connections open with list_connections.
