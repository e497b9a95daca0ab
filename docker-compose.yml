# The four brokers and two databases, for development and tests: `docker compose up --wait`.
# Each broker tells its clients to connect to 127.0.0.1, so a port must have the same number outside as inside.
name: anymq

x-patience: &patience
  interval: 5s
  timeout: 20s
  retries: 60

services:
  pulsar:
    image: apachepulsar/pulsar:4.2.4
    command:
      - sh
      - -c
      - >-
        cat conf/standalone.conf /anymq/settings.conf > "$$PULSAR_STANDALONE_CONF" &&
        exec bin/pulsar standalone -nfw -nss --advertised-address 127.0.0.1
    environment:
      PULSAR_STANDALONE_CONF: /tmp/standalone.conf
      PULSAR_MEM: -Xmx1g -XX:MaxDirectMemorySize=1g
    volumes:
      - ./integration/brokers/pulsar/settings.conf:/anymq/settings.conf:ro
    ports:
      - 127.0.0.1:6650:6650
      - 127.0.0.1:8080:8080
    healthcheck:
      <<: *patience
      # The ports open before the default namespace exists.
      test: curl -fs http://127.0.0.1:8080/admin/v2/namespaces/public/default

  amqp:
    image: rabbitmq:4.2.5-management
    hostname: amqp
    volumes:
      - ./integration/brokers/amqp/settings.conf:/etc/rabbitmq/conf.d/50-anymq.conf:ro
    ports:
      - 127.0.0.1:5672:5672
      - 127.0.0.1:15672:15672
    healthcheck:
      <<: *patience
      # The port opens last. RabbitMQ's own tools, run as root this early, could spoil the server's cookie file.
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/5672"]

  rocketmq-namesrv:
    image: apache/rocketmq:5.3.3
    command: [sh, mqnamesrv]
    environment:
      JAVA_OPT_EXT: -Xms256m -Xmx256m -Xmn128m
    # The broker's ports too: it shares this network.
    ports:
      - 127.0.0.1:9876:9876
      - 127.0.0.1:10909:10909
      - 127.0.0.1:10911:10911
    healthcheck:
      <<: *patience
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/9876"]

  rocketmq:
    image: apache/rocketmq:5.3.3
    network_mode: service:rocketmq-namesrv
    depends_on:
      rocketmq-namesrv:
        condition: service_healthy
    command:
      - sh
      - -c
      - >-
        { cat /anymq/settings.conf && echo brokerIP1=127.0.0.1; } > /tmp/broker.conf &&
        exec sh mqbroker -n 127.0.0.1:9876 -c /tmp/broker.conf
    environment:
      JAVA_OPT_EXT: -Xms768m -Xmx768m -Xmn256m -XX:MaxDirectMemorySize=768m
    volumes:
      - ./integration/brokers/rocketmq/settings.conf:/anymq/settings.conf:ro
    healthcheck:
      <<: *patience
      test: sh mqadmin clusterList -n 127.0.0.1:9876 | grep -q broker-a

  kafka:
    image: apache/kafka:4.1.2
    environment:
      KAFKA_HEAP_OPTS: -Xmx768m
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://127.0.0.1:9092
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      # This image takes its settings from the environment. These are integration/brokers/kafka/settings.conf.
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_NODE_ID: "1"
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS: "1"
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_MIN_ISR: "1"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
      KAFKA_LOG_CLEANER_DEDUPE_BUFFER_SIZE: "8388608"
    ports:
      - 127.0.0.1:9092:9092
    healthcheck:
      <<: *patience
      test: /opt/kafka/bin/kafka-broker-api-versions.sh --bootstrap-server 127.0.0.1:9092

  postgres:
    image: postgres:18.6
    command: [postgres, -c, config_file=/anymq/settings.conf, -c, "listen_addresses=*"]
    environment:
      POSTGRES_PASSWORD: anymq
    volumes:
      - ./integration/brokers/postgres/settings.conf:/anymq/settings.conf:ro
    ports:
      - 127.0.0.1:25432:5432
    healthcheck:
      <<: *patience
      # While the image makes its data, the server listens only on a socket file.
      test: pg_isready --host 127.0.0.1

  mysql:
    image: mysql:8.4.2
    environment:
      MYSQL_ROOT_PASSWORD: anymq
      MYSQL_DATABASE: anymq
    volumes:
      - ./integration/brokers/mysql/settings.conf:/etc/mysql/conf.d/anymq.cnf:ro
    ports:
      - 127.0.0.1:23306:3306
    healthcheck:
      <<: *patience
      test: mysqladmin ping --host 127.0.0.1
