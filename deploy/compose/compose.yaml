# Three nodes behind HAProxy. The two secrets come from .env, beside this file: see docs/deployment.md.
name: leveret

x-settings: &settings
  LEVERET_PEERS: n1:25672,n2:25672,n3:25672
  LEVERET_CLUSTER_SECRET: ${LEVERET_CLUSTER_SECRET:?put a secret of 32 characters or more in .env}
  LEVERET_DEFAULT_USER: admin
  LEVERET_DEFAULT_PASS: ${LEVERET_ADMIN_PASSWORD:?put the password for the user admin in .env}
  # HAProxy names each client, for the log, the lists of connections and the limit on failed logins.
  LEVERET_PROXY_PROTOCOL: "true"
  LEVERET_PROMETHEUS_LISTEN: 0.0.0.0:15692

x-confined: &confined
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-node: &node
  <<: *confined
  build:
    context: ../..
    dockerfile: deploy/Dockerfile
  # On SIGTERM a node hands its queues to their mirrors.
  stop_grace_period: 30s

services:
  n1:
    <<: *node
    hostname: n1
    environment:
      <<: *settings
      LEVERET_ADVERTISE: n1:25672
    volumes: ["n1:/var/lib/leveret"]

  n2:
    <<: *node
    hostname: n2
    environment:
      <<: *settings
      LEVERET_ADVERTISE: n2:25672
    volumes: ["n2:/var/lib/leveret"]

  n3:
    <<: *node
    hostname: n3
    environment:
      <<: *settings
      LEVERET_ADVERTISE: n3:25672
    volumes: ["n3:/var/lib/leveret"]

  haproxy:
    <<: *confined
    image: haproxy:3.2-alpine
    command: [haproxy, -f, /usr/local/etc/haproxy/haproxy.cfg]
    # The image's own signal would wait for the clients, which never leave.
    stop_signal: SIGTERM
    volumes: ["./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]
    ports:
      - ${LEVERET_PUBLISH_ON:-127.0.0.1}:5672:5672
      - 127.0.0.1:15672:15672

  prometheus:
    <<: *confined
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    command: [--config.file=/etc/prometheus/prometheus.yml, --storage.tsdb.path=/prometheus]
    volumes: ["../prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    ports: ["127.0.0.1:9090:9090"]

volumes:
  n1:
  n2:
  n3:
  prometheus:
