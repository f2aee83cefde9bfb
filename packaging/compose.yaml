# Three nodes. Other containers reach them at tidelog-1:9092, and this machine at localhost:19092.
#
#   PEER_SECRET=$(openssl rand -hex 32) docker compose -f packaging/compose.yaml up --build
name: tidelog

x-node: &node
  build: ..
  restart: unless-stopped

x-settings: &settings
  TIDELOG_PEERS: 1=tidelog-1:9192,2=tidelog-2:9192,3=tidelog-3:9192
  TIDELOG_PEER_SECRET: ${PEER_SECRET:?set it to 16 random characters or more}
  TIDELOG_LISTENERS: INSIDE://0.0.0.0:9092,HOST://0.0.0.0:9093
  TIDELOG_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT

services:
  tidelog-1:
    <<: *node
    ports: ["127.0.0.1:19092:9093", "127.0.0.1:19308:9308"]
    volumes: ["data-1:/var/lib/kafka/data"]
    environment:
      <<: *settings
      TIDELOG_NODE_ID: "1"
      TIDELOG_ADVERTISED_LISTENERS: INSIDE://tidelog-1:9092,HOST://localhost:19092

  tidelog-2:
    <<: *node
    ports: ["127.0.0.1:29092:9093", "127.0.0.1:29308:9308"]
    volumes: ["data-2:/var/lib/kafka/data"]
    environment:
      <<: *settings
      TIDELOG_NODE_ID: "2"
      TIDELOG_ADVERTISED_LISTENERS: INSIDE://tidelog-2:9092,HOST://localhost:29092

  tidelog-3:
    <<: *node
    ports: ["127.0.0.1:39092:9093", "127.0.0.1:39308:9308"]
    volumes: ["data-3:/var/lib/kafka/data"]
    environment:
      <<: *settings
      TIDELOG_NODE_ID: "3"
      TIDELOG_ADVERTISED_LISTENERS: INSIDE://tidelog-3:9092,HOST://localhost:39092

volumes:
  data-1:
  data-2:
  data-3:
