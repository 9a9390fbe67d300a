# From the repository's root: docker build --tag leveret --file deploy/Dockerfile .

FROM rust:1.95-slim-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target,sharing=locked \
    cargo build --locked --release --bin leveret \
    && install --strip target/release/leveret /leveret

FROM debian:bookworm-slim
COPY --from=build /leveret /usr/local/bin/leveret
RUN groupadd --gid 10001 leveret \
    && useradd --no-log-init --uid 10001 --gid 10001 --home-dir /var/lib/leveret --shell /usr/sbin/nologin leveret \
    && install --directory --owner leveret --group leveret --mode 0700 /var/lib/leveret \
    && for name in rabbitmqctl rabbitmq-diagnostics rabbitmq-plugins rabbitmq-queues rabbitmq-upgrade; do \
        ln --symbolic leveret "/usr/local/bin/$name"; \
    done
ENV LEVERET_DATA_DIR=/var/lib/leveret \
    LEVERET_AMQP_LISTEN=0.0.0.0:5672 \
    LEVERET_HTTP_LISTEN=0.0.0.0:15672 \
    LEVERET_CLUSTER_LISTEN=0.0.0.0:25672
# A number, by which Kubernetes can tell that it is not root.
USER 10001:10001
VOLUME /var/lib/leveret
EXPOSE 5672 15672 25672
HEALTHCHECK --interval=5s --timeout=5s --start-period=2m \
    CMD ["leveret", "ctl", "check_running", "--quiet", "--timeout", "4"]
ENTRYPOINT ["leveret"]
CMD ["server"]
