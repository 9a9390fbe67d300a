# For promtool test rules. A series has a value each minute. Each check names every alert that fires at its time.
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 30s
tests:
  - name: a node that stays down alerts, after a wait
    interval: 1m
    input_series:
      - {series: 'up{job="mq", instance="n1"}', values: 1 1 0x10}
      - {series: 'leveret_ready{job="mq", instance="n1"}', values: 1 1 stale}
      - {series: 'leveret_ready{job="mq", instance="n2"}', values: 1x20}
      - {series: 'rabbitmq_unreachable_cluster_peers_count{job="mq", instance="n2"}', values: 0 0 1x10}
    promql_expr_test:
      - expr: &firing 'count by (alertname, instance) (ALERTS{alertstate="firing"})'
        eval_time: 2m
        exp_samples: []
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="LeveretNodeUnreachable", instance="n1"}', value: 1}
          - {labels: '{alertname="LeveretMemberDown"}', value: 1}

  - name: a restart is quiet
    interval: 1m
    input_series:
      - {series: 'up{job="mq", instance="n1"}', values: 1 1 0 1x10}
      - {series: 'leveret_ready{job="mq", instance="n1"}', values: 1 1 stale 0 1x10}
      - {series: 'leveret_ready{job="mq", instance="n2"}', values: 1x20}
      - {series: 'rabbitmq_unreachable_cluster_peers_count{job="mq", instance="n2"}', values: 0 0 1 1 0x10}
      - {series: 'leveret_queues_missing_copies{job="mq", instance="n2"}', values: 0 0 4 4 2 0x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 3m, exp_samples: []}
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - {expr: *firing, eval_time: 8m, exp_samples: []}

  - name: a node that is cut off alerts, and its view of the cluster does not
    interval: 1m
    input_series:
      - {series: 'leveret_ready{job="mq", instance="n1"}', values: 0x10}
      - {series: 'rabbitmq_unreachable_cluster_peers_count{job="mq", instance="n1"}', values: 2x10}
      - {series: 'leveret_queues_down{job="mq", instance="n1"}', values: 3x10}
      - {series: 'leveret_ready{job="mq", instance="n2"}', values: 1x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="LeveretNodeNotReady", instance="n1"}', value: 1}

  - name: the loss of the majority alerts, and so does the loss of the last node
    interval: 1m
    input_series:
      - {series: 'leveret_ready{job="mq", instance="n1"}', values: 1 0 0 0 stale}
      - {series: 'leveret_ready{job="mq", instance="n2"}', values: 1 stale}
    promql_expr_test:
      - {expr: *firing, eval_time: 0m, exp_samples: []}
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="LeveretClusterDown"}', value: 1}
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="LeveretClusterDown"}', value: 1}

  - name: repeated elections alert, and a few do not
    interval: 1m
    input_series:
      - {series: 'leveret_raft_term{job="mq", instance="n1"}', values: 1 2 3 4x20 6+2x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 20m, exp_samples: []}
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="LeveretElectionsFrequent"}', value: 1}

  - name: queues without a leader alert
    interval: 1m
    input_series:
      - {series: 'leveret_ready{job="mq", instance="n1"}', values: 1x20}
      - {series: 'leveret_queues_down{job="mq", instance="n1"}', values: 0 2x5}
    promql_expr_test:
      - {expr: *firing, eval_time: 1m, exp_samples: []}
      - expr: *firing
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="LeveretQueuesDown"}', value: 1}

  - name: a sync that advances alerts only for the missing copies
    interval: 1m
    input_series:
      - {series: 'leveret_queues_missing_copies{job="mq", instance="n1"}', values: 1x20}
      - {series: 'leveret_queue_sync_remaining_messages{job="mq", instance="n1"}', values: 9000-100x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="LeveretQueuesMissingCopies"}', value: 1}

  - name: a sync that stands still alerts
    interval: 1m
    input_series:
      - {series: 'leveret_queue_sync_remaining_messages{job="mq", instance="n1"}', values: 9000x20}
      - {series: 'leveret_queue_sync_remaining_messages{job="mq", instance="n2"}', values: 0x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="LeveretSyncStalled", instance="n1"}', value: 1}

  - name: lasting lag alerts
    interval: 1m
    input_series:
      - {series: 'leveret_queue_mirror_lag_messages{job="mq", instance="n1"}', values: 80000x10}
      - {series: 'leveret_queue_mirror_lag_messages{job="mq", instance="n2"}', values: 500x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="LeveretMirrorsLagging", instance="n1"}', value: 1}

  - name: a failover alerts for ten minutes, and the counter's reset does not
    interval: 1m
    input_series:
      - {series: 'leveret_failovers_total{job="mq", instance="n1"}', values: 0 0 3x15 0x5}
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="LeveretFailover"}', value: 1}
      - {expr: *firing, eval_time: 20m, exp_samples: []}

  - name: damage alerts unless it is repaired at once
    interval: 1m
    input_series:
      - {series: 'leveret_queue_messages_damaged{job="mq", instance="n1"}', values: 1x5}
      - {series: 'leveret_queue_messages_damaged{job="mq", instance="n2"}', values: 1 0x5}
    promql_expr_test:
      - expr: *firing
        eval_time: 1m
        exp_samples:
          - {labels: '{alertname="LeveretMessagesDamaged", instance="n1"}', value: 1}

  - name: alarms alert
    interval: 1m
    input_series:
      - {series: 'leveret_ready{job="mq", instance="n1"}', values: 1x20}
      - {series: 'leveret_ready{job="mq", instance="n2"}', values: 1x20}
      - {series: 'rabbitmq_alarms_memory_used_watermark{job="mq", instance="n1"}', values: 1x5}
      - {series: 'rabbitmq_alarms_free_disk_space_watermark{job="mq", instance="n1"}', values: 0x5}
      - {series: 'rabbitmq_alarms_memory_used_watermark{job="mq", instance="n2"}', values: 0x5}
      - {series: 'rabbitmq_alarms_free_disk_space_watermark{job="mq", instance="n2"}', values: 1x5}
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="LeveretMemoryAlarm", instance="n1"}', value: 1}
          - {labels: '{alertname="LeveretDiskAlarm", instance="n2"}', value: 1}

  - name: a disk alerts if it fills within hours
    interval: 1m
    input_series:
      - {series: 'leveret_ready{job="mq", instance="n1"}', values: 1x20}
      - {series: 'leveret_ready{job="mq", instance="n2"}', values: 1x20}
      - {series: 'rabbitmq_disk_space_available_bytes{job="mq", instance="n1"}', values: 10000-100x20}
      - {series: 'rabbitmq_disk_space_available_limit_bytes{job="mq", instance="n1"}', values: 50x20}
      - {series: 'rabbitmq_disk_space_available_bytes{job="mq", instance="n2"}', values: 10000-10x20}
      - {series: 'rabbitmq_disk_space_available_limit_bytes{job="mq", instance="n2"}', values: 50x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="LeveretDiskFilling", instance="n1"}', value: 1}

  - name: slow syncs alert, and quick ones or none do not
    interval: 1m
    input_series:
      - {series: 'leveret_disk_sync_seconds_total{job="mq", instance="n1"}', values: 0+30x20}
      - {series: 'leveret_disk_syncs_total{job="mq", instance="n1"}', values: 0+100x20}
      - {series: 'leveret_disk_sync_seconds_total{job="mq", instance="n2"}', values: 0+30x20}
      - {series: 'leveret_disk_syncs_total{job="mq", instance="n2"}', values: 0+9000x20}
      - {series: 'leveret_disk_sync_seconds_total{job="mq", instance="n3"}', values: 0x20}
      - {series: 'leveret_disk_syncs_total{job="mq", instance="n3"}', values: 0x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="LeveretDiskSlow", instance="n1"}', value: 1}

  - name: few free descriptors alert
    interval: 1m
    input_series:
      - {series: 'leveret_ready{job="mq", instance="n1"}', values: 1x20}
      - {series: 'leveret_ready{job="mq", instance="n2"}', values: 1x20}
      - {series: 'rabbitmq_process_open_fds{job="mq", instance="n1"}', values: 900x10}
      - {series: 'rabbitmq_process_max_fds{job="mq", instance="n1"}', values: 1024x10}
      - {series: 'rabbitmq_process_open_fds{job="mq", instance="n2"}', values: 700x10}
      - {series: 'rabbitmq_process_max_fds{job="mq", instance="n2"}', values: 1024x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="LeveretDescriptorsLow", instance="n1"}', value: 1}

  - name: a RabbitMQ in the same Prometheus is left alone
    interval: 1m
    input_series:
      - {series: 'up{job="rabbit", instance="r1"}', values: 0x20}
      - {series: 'rabbitmq_unreachable_cluster_peers_count{job="rabbit", instance="r1"}', values: 1x20}
      - {series: 'rabbitmq_alarms_memory_used_watermark{job="rabbit", instance="r1"}', values: 1x20}
      - {series: 'rabbitmq_alarms_free_disk_space_watermark{job="rabbit", instance="r1"}', values: 1x20}
      - {series: 'rabbitmq_disk_space_available_bytes{job="rabbit", instance="r1"}', values: 10000-100x20}
      - {series: 'rabbitmq_disk_space_available_limit_bytes{job="rabbit", instance="r1"}', values: 50x20}
      - {series: 'rabbitmq_process_open_fds{job="rabbit", instance="r1"}', values: 900x20}
      - {series: 'rabbitmq_process_max_fds{job="rabbit", instance="r1"}', values: 1024x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 20m, exp_samples: []}
