# Everything on one machine, reachable only from that machine. See docs/deploy.md.
name: streamer

x-streamer: &streamer
  image: streamer:local
  pull_policy: never
  restart: unless-stopped
  stop_grace_period: 30s
  read_only: true
  tmpfs: ["/tmp:mode=1777"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes:
    - &config ./streamer.toml:/etc/streamer/streamer.toml:ro

x-probe: &probe
  test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/readyz')"]
  interval: 15s
  start_period: 2m

services:
  kafka:
    image: &kafka-image apache/kafka:4.2.2
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: HOST://:9092,STACK://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,STACK://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,STACK:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: STACK
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      test: [CMD, bash, -c, "exec 3<>/dev/tcp/127.0.0.1/19092"]
      interval: 5s
      start_period: 2m

  topics:
    image: *kafka-image
    depends_on:
      kafka: {condition: service_healthy}
    entrypoint: [sh, -ec]
    command:
      - >-
        for topic in impressions clicks; do
        /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092
        --create --if-not-exists --partitions 4 --topic "$$topic";
        done

  joiner:
    <<: *streamer
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    command: [run, --role, join]
    ports: ["127.0.0.1:9464:9464"]
    healthcheck: *probe
    depends_on:
      topics: {condition: service_completed_successfully}

  learner:
    <<: *streamer
    command: [run, --role, learn]
    ports: ["127.0.0.1:9465:9464"]
    volumes: [*config, "learner:/var/lib/streamer"]
    healthcheck: *probe
    depends_on:
      joiner: {condition: service_started}

  scorer:
    <<: *streamer
    command: [serve, --host, 0.0.0.0, --port, "8080"]
    environment:
      STREAMER_SERVE_TOKEN: ${STREAMER_SERVE_TOKEN:?set it to a long random text, which callers of the scorer must send}
    ports: ["127.0.0.1:8080:8080"]
    healthcheck:
      <<: *probe
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/healthz')"]
    depends_on:
      learner: {condition: service_healthy}

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    secrets: [serve_token]
    volumes:
      - ../prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    # Anyone on this machine may look. There is no account, and so no default password.
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/streamer.json
    volumes:
      - ../grafana/datasource.yml:/etc/grafana/provisioning/datasources/streamer.yml:ro
      - ../grafana/provider.yml:/etc/grafana/provisioning/dashboards/streamer.yml:ro
      - ../grafana/dashboard.json:/etc/grafana/dashboards/streamer.json:ro

secrets:
  serve_token: {environment: STREAMER_SERVE_TOKEN}

volumes:
  kafka:
  learner:
  prometheus:
