# Run twice: the second run must change nothing. The tags choose later parts.
- hosts: localhost
  gather_facts: false
  vars:
    http: &http {login_host: 127.0.0.1, login_port: "{{ http_port }}"}
  tasks:
    - community.rabbitmq.rabbitmq_plugin: {names: rabbitmq_management}
    - community.rabbitmq.rabbitmq_feature_flag: {name: maintenance_mode_status}
    - community.rabbitmq.rabbitmq_vhost: {name: /shop, tracing: true}
    - community.rabbitmq.rabbitmq_vhost: {<<: *http, name: over-http, login_user: guest, login_password: guest}
    - community.rabbitmq.rabbitmq_vhost_limits: {vhost: /shop, max_queues: 50, max_connections: 20}
    - community.rabbitmq.rabbitmq_user:
        user: app
        password: s3cret
        update_password: always
        tags: management,policymaker
        permissions: [{vhost: /shop, configure_priv: .*, read_priv: .*, write_priv: .*}]
        topic_permissions: [{vhost: /shop, exchange: events, read_priv: .*, write_priv: ^order}]
    - community.rabbitmq.rabbitmq_user_limits: {user: app, max_connections: 5, max_channels: 50}
    - community.rabbitmq.rabbitmq_policy:
        {name: ha, vhost: /shop, pattern: ^orders, apply_to: queues, tags: {ha-mode: exactly, ha-params: 2}}
    - community.rabbitmq.rabbitmq_parameter:
        component: operator_policy
        name: cap
        vhost: /shop
        value: '{"pattern": ".*", "apply-to": "queues", "priority": 0, "definition": {"max-length": 1000}}'
    - community.rabbitmq.rabbitmq_global_parameter: {name: cluster_name, value: "{{ 'shop' | to_json }}"}
    - community.rabbitmq.rabbitmq_exchange:
        {<<: &app {<<: *http, login_user: app, login_password: s3cret, vhost: /shop}, name: events, exchange_type: topic}
    - community.rabbitmq.rabbitmq_queue: {<<: *app, name: orders, message_ttl: 600000, max_priority: 3}
    - community.rabbitmq.rabbitmq_binding:
        &binding {<<: *app, name: events, destination: orders, destination_type: queue, routing_key: "order.#"}

    - tags: [never, upgrade]
      community.rabbitmq.rabbitmq_upgrade: {action: "{{ item }}", node: n1}
      loop: [await_online_quorum_plus_one, await_online_synchronized_mirror, drain, revive, post_upgrade]

    - tags: [never, teardown]
      block:
        - community.rabbitmq.rabbitmq_binding: {<<: *binding, state: absent}
        - community.rabbitmq.rabbitmq_queue: {<<: *app, name: orders, state: absent}
        - community.rabbitmq.rabbitmq_exchange: {<<: *app, name: events, state: absent}
        - community.rabbitmq.rabbitmq_parameter: {component: operator_policy, name: cap, vhost: /shop, state: absent}
        - community.rabbitmq.rabbitmq_policy: {name: ha, vhost: /shop, state: absent}
        - community.rabbitmq.rabbitmq_user_limits: {user: app, state: absent}
        - community.rabbitmq.rabbitmq_user: {user: app, state: absent}
        - community.rabbitmq.rabbitmq_vhost_limits: {vhost: /shop, state: absent}
        - community.rabbitmq.rabbitmq_vhost: {name: /shop, state: absent}
