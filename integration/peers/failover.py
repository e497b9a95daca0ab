"""A broker's own client, as the yardstick for anymq in a failover. It has its default settings, but for durability.

Usage: failover.py amqp|kafka|pulsar URL TOPIC

For each line of its input it publishes a message for each of 32 keys, receives them all, and repeats the line.
"""

import sys
import time
from collections import deque

import confluent_kafka
import pika
import pulsar

KEYS = 32
GROUP = "official"


class Kafka:
    def __init__(self, url: str, topic: str) -> None:
        self.topic = topic
        self.producer = confluent_kafka.Producer({"bootstrap.servers": url, "enable.idempotence": True})
        self.consumer = confluent_kafka.Consumer(
            {"bootstrap.servers": url, "group.id": f"{topic}-{GROUP}", "auto.offset.reset": "earliest"}
        )
        self.consumer.subscribe([topic])

    def work(self, bodies: list[bytes]) -> None:
        for key, body in enumerate(bodies):
            self.producer.produce(self.topic, body, str(key))
        self.producer.flush()
        missing = set(bodies)
        while missing:
            missing.discard(self.consumer.poll().value())


class Pulsar:
    def __init__(self, url: str, topic: str) -> None:
        self.client = pulsar.Client(url)
        self.consumer = self.client.subscribe(topic, GROUP, pulsar.ConsumerType.Shared)
        self.producer = self.client.create_producer(topic, send_timeout_millis=0)

    def work(self, bodies: list[bytes]) -> None:
        for key, body in enumerate(bodies):
            self.producer.send_async(body, lambda *_: None, partition_key=str(key))
        missing = set(bodies)
        while missing:
            message = self.consumer.receive()
            missing.discard(message.data())
            self.consumer.acknowledge(message)


class RabbitMq:
    """pika does not reconnect, so this turns to the next host after each failure. It has anymq's heartbeat."""

    def __init__(self, url: str, topic: str) -> None:
        login, _, rest = url.partition("@")
        hosts, _, vhost = rest.partition("/")
        self.urls = deque(f"{login}@{host}/{vhost}?heartbeat=10" for host in hosts.split(","))
        self.topic = topic
        self.missing: set[bytes] = set()
        self.connect()

    def connect(self) -> None:
        self.connection = pika.BlockingConnection(pika.URLParameters(self.urls[0]))
        self.channel = self.connection.channel()
        self.channel.confirm_delivery()
        queue = f"{self.topic}-{GROUP}"
        self.channel.queue_declare(queue, durable=True, arguments={"x-queue-type": "quorum"})
        self.channel.queue_bind(queue, "anymq", self.topic)
        self.channel.basic_consume(queue, self.on_message)

    def on_message(self, _channel: object, method: pika.spec.Basic.Deliver, _properties: object, body: bytes) -> None:
        self.missing.discard(body)
        self.channel.basic_ack(method.delivery_tag)

    def work(self, bodies: list[bytes]) -> None:
        self.missing = set(bodies)
        unsent = deque(bodies)
        while self.missing:
            try:
                if not self.channel.is_open:
                    self.connect()
                while unsent:
                    self.channel.basic_publish("anymq", self.topic, unsent[0], pika.BasicProperties(delivery_mode=2))
                    unsent.popleft()
                self.connection.process_data_events(0.01)
            except pika.exceptions.AMQPConnectionError:
                self.urls.rotate(-1)
            except pika.exceptions.AMQPChannelError:
                time.sleep(0.05)


CLIENTS: dict[str, type[RabbitMq | Kafka | Pulsar]] = {"amqp": RabbitMq, "kafka": Kafka, "pulsar": Pulsar}


def main() -> None:
    broker, url, topic = sys.argv[1:]
    client = CLIENTS[broker](url, topic)
    for line in sys.stdin:
        job = line.strip()
        client.work([f"{GROUP} {job} {key}".encode() for key in range(KEYS)])
        print(job)


if __name__ == "__main__":
    main()
