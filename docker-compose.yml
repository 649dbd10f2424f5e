# The bookstore on a NATS cluster and PostgreSQL. docs/deployment.md explains it.
#
#   deploy/make-secrets.sh
#   docker compose up --build --wait
#   docker compose run --rm client start checkout --input '{"books":[{"title":"Dune","quantity":1}]}' --wait

x-nats: &nats
  image: nats:2.15.1-alpine
  command: [nats-server, -c, /etc/skald/server.conf]
  restart: unless-stopped
  healthcheck:
    test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz?js-enabled-only=true"]
    interval: 5s
    start_period: 5m

# NATS reads a variable as configuration text, so the inner quotes keep a password from being taken for a number.
x-nats-environment: &nats-environment
  CLIENT_LISTEN: '"0.0.0.0:4222"'
  CLUSTER_LISTEN: '"0.0.0.0:6222"'
  MONITOR_LISTEN: '"127.0.0.1:8222"'
  STORE_DIR: '"/data"'
  # Keep it below the size of the volume's disk.
  MAX_FILE_STORE: 10GB
  CLUSTER_ROUTES: >-
    ["nats://route:${ROUTE_PASSWORD}@nats-1:6222",
    "nats://route:${ROUTE_PASSWORD}@nats-2:6222",
    "nats://route:${ROUTE_PASSWORD}@nats-3:6222"]
  ROUTE_PASSWORD: '"${ROUTE_PASSWORD:?run deploy/make-secrets.sh}"'
  CLIENT_PASSWORD: '"${CLIENT_PASSWORD:?run deploy/make-secrets.sh}"'
  OPERATOR_PASSWORD: '"${OPERATOR_PASSWORD:?run deploy/make-secrets.sh}"'
  ENGINE_PASSWORD: '"${ENGINE_PASSWORD:?run deploy/make-secrets.sh}"'
  PARTICIPANT_PASSWORD: '"${PARTICIPANT_PASSWORD:?run deploy/make-secrets.sh}"'
  SUBSCRIBER_PASSWORD: '"${SUBSCRIBER_PASSWORD:?run deploy/make-secrets.sh}"'

x-skald: &skald
  build: .
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]

x-skald-environment: &skald-environment
  NATS_URL: nats://nats-1:4222,nats://nats-2:4222,nats://nats-3:4222

# Optional: with a key, all stored payloads are encrypted. A client needs none.
x-keys: &keys
  SKALD_KEYS: ${SKALD_KEYS:-}

x-server: &server
  <<: *skald
  restart: unless-stopped
  # A running handler has a minute to finish.
  stop_grace_period: 70s
  healthcheck:
    test: [CMD, node, -e, "fetch('http://127.0.0.1:9464/readyz').then(({ ok }) => process.exit(ok ? 0 : 1))"]
    interval: 10s
    start_period: 2m

x-engine: &engine
  <<: *server
  command: serve bookstore --role engine --data /data --metrics 0.0.0.0:9464
  # How far the logs have come, by which an engine notices a restore of the brokers. Never restore it with them.
  volumes: ["engines:/data"]
  depends_on: [nats-1, nats-2, nats-3]
  environment:
    <<: [*skald-environment, *keys]
    NATS_USER: engine
    NATS_PASSWORD: ${ENGINE_PASSWORD}
    NATS_INBOX_PREFIX: _INBOX_engine

x-participant: &participant
  <<: *server
  networks: [default, database]
  depends_on:
    postgres: { condition: service_healthy }
  environment: &participant-environment
    <<: [*skald-environment, *keys]
    NATS_USER: participant
    NATS_PASSWORD: ${PARTICIPANT_PASSWORD}
    NATS_INBOX_PREFIX: _INBOX_participant
    BOOKSTORE_POSTGRES_URL: postgres://postgres:${POSTGRES_PASSWORD}@postgres:5432/postgres

services:
  nats-1:
    <<: *nats
    environment: { <<: *nats-environment, SERVER_NAME: nats-1 }
    ports: ["127.0.0.1:4222:4222"]
    volumes: ["./deploy/nats:/etc/skald:ro", "nats-1:/data"]
  nats-2:
    <<: *nats
    environment: { <<: *nats-environment, SERVER_NAME: nats-2 }
    ports: ["127.0.0.1:4223:4222"]
    volumes: ["./deploy/nats:/etc/skald:ro", "nats-2:/data"]
  nats-3:
    <<: *nats
    environment: { <<: *nats-environment, SERVER_NAME: nats-3 }
    ports: ["127.0.0.1:4224:4222"]
    volumes: ["./deploy/nats:/etc/skald:ro", "nats-3:/data"]

  postgres:
    image: postgres:15-bookworm
    restart: unless-stopped
    networks: [database]
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run deploy/make-secrets.sh}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP: the server that runs while a new volume is set up listens on its socket only.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, postgres]
      interval: 2s
      start_period: 2m

  engine-1: *engine
  engine-2: *engine

  # A subscriber may not make streams, so this makes those of events for it, once.
  event-streams:
    <<: *engine
    command: provision-events
    restart: on-failure
    healthcheck: { disable: true }

  ordering:
    <<: *participant
    command: serve bookstore --role participants --only ordering --data /tmp --metrics 0.0.0.0:9464
  inventory:
    <<: *participant
    command: serve bookstore --role participants --only inventory --data /tmp --metrics 0.0.0.0:9464
  payments:
    <<: *participant
    command: serve bookstore --role participants --only payments --data /tmp --metrics 0.0.0.0:9464
  shipping:
    <<: *participant
    command: serve bookstore --role participants --only shipping --data /tmp --metrics 0.0.0.0:9464
  notification:
    <<: *participant
    command: serve bookstore --role participants --only notification --data /tmp --metrics 0.0.0.0:9464
    # It subscribes to ended checkouts, for the cancellation e-mail.
    depends_on:
      postgres: { condition: service_healthy }
      event-streams: { condition: service_completed_successfully }
    environment:
      <<: *participant-environment
      NATS_USER: subscriber
      NATS_PASSWORD: ${SUBSCRIBER_PASSWORD}
      NATS_INBOX_PREFIX: _INBOX_subscriber

  # The command line, for `docker compose run`.
  client:
    <<: *skald
    profiles: [tools]
    environment:
      <<: *skald-environment
      NATS_USER: client
      NATS_PASSWORD: ${CLIENT_PASSWORD}
      NATS_INBOX_PREFIX: _INBOX_client
  operator:
    <<: *skald
    profiles: [tools]
    environment:
      <<: [*skald-environment, *keys]
      NATS_USER: operator
      NATS_PASSWORD: ${OPERATOR_PASSWORD}
      NATS_INBOX_PREFIX: _INBOX_operator

networks:
  database:
    internal: true

volumes:
  nats-1:
  nats-2:
  nats-3:
  engines:
  postgres:
