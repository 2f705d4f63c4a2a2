# One machine: Kafka, a durable Redis, two workers and the dashboard.
#   DASHBOARD_TOKEN=$(openssl rand -hex 24) docker compose -f deploy/compose.yaml up --build
# Kafka is at localhost:9092, Redis at localhost:6379 and the dashboard at http://localhost:8080.
x-stream-canopy: &stream-canopy
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  read_only: true
  tmpfs: [/tmp]
  volumes: ["kernels:/var/cache/stream-canopy"]
  restart: unless-stopped

services:
  kafka:
    image: apache/kafka:4.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: INSIDE://:19092,OUTSIDE://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://localhost:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      # This also makes the input topic, which a worker needs.
      test: >-
        /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092
        --create --if-not-exists --topic records --partitions 4
      interval: 30s
      timeout: 25s
      retries: 5

  redis:
    image: redis:7.4
    command: redis-server --appendonly yes --maxmemory-policy noeviction
    restart: unless-stopped
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["redis:/data"]
    healthcheck:
      test: redis-cli ping | grep -q PONG
      interval: 5s

  worker:
    <<: *stream-canopy
    command: [run]
    deploy: {replicas: 2}
    stop_grace_period: 30s
    depends_on:
      kafka: {condition: service_healthy}
      redis: {condition: service_healthy}
    environment:
      STREAM_CANOPY_KAFKA__BOOTSTRAP_SERVERS: kafka:19092
      STREAM_CANOPY_REDIS__URL: redis://redis:6379/0
      STREAM_CANOPY_MONITOR__HOST: 0.0.0.0
      STREAM_CANOPY_MONITOR__PORT: 9464
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:9464/live')"]

  dashboard:
    <<: *stream-canopy
    command: [serve]
    ports: ["127.0.0.1:8080:8080"]
    depends_on:
      redis: {condition: service_healthy}
    environment:
      STREAM_CANOPY_REDIS__URL: redis://redis:6379/0
      STREAM_CANOPY_WEB__HOST: 0.0.0.0
      STREAM_CANOPY_WEB__TOKEN: ${DASHBOARD_TOKEN:?choose a token for the dashboard}

volumes:
  kafka:
  redis:
  kernels:
