FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release --bin tidelog

FROM debian:bookworm-slim
# The certificates are for alerts over HTTPS, and curl is for the health check.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/*
# The user id, the data directory and the start script are where Apache's image has them.
RUN useradd --uid 1000 --user-group tidelog && install -d -o 1000 -g 1000 /var/lib/kafka/data
COPY --from=build /source/target/release/tidelog /usr/local/bin/tidelog
COPY packaging/run.sh /etc/kafka/docker/run
USER 1000:1000
VOLUME /var/lib/kafka/data
EXPOSE 9092 9308
HEALTHCHECK --interval=5s --start-period=60s \
    CMD curl -fs http://127.0.0.1:9308/readyz || curl -fsk https://127.0.0.1:9308/readyz
CMD ["/etc/kafka/docker/run"]
