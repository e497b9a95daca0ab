import java.nio.charset.StandardCharsets;
import java.util.Scanner;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;

/**
 * RocketMQ's own client with its default settings, as the yardstick for anymq in a failover. It takes the name servers and a topic.
 *
 * <p>For each line of its input it publishes a message for each of 32 keys, receives them all, and repeats the line.
 */
public class RocketMqFailover {
    private static final int KEYS = 32;

    public static void main(String[] args) throws Exception {
        String topic = args[1];
        Set<String> missing = ConcurrentHashMap.newKeySet();
        var consumer = new DefaultMQPushConsumer(topic + "-official");
        consumer.setNamesrvAddr(args[0]);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.subscribe(topic, "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            messages.forEach(message -> missing.remove(new String(message.getBody(), StandardCharsets.UTF_8)));
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        var producer = new DefaultMQProducer("official");
        producer.setNamesrvAddr(args[0]);
        producer.start();

        try (var input = new Scanner(System.in, StandardCharsets.UTF_8)) {
            while (input.hasNextLine()) {
                String job = input.nextLine();
                for (int key = 0; key < KEYS; key++) {
                    String body = "official " + job + " " + key;
                    missing.add(body);
                    while (!trySend(producer, new Message(topic, body.getBytes(StandardCharsets.UTF_8)), key)) {
                        Thread.sleep(50);
                    }
                }
                while (!missing.isEmpty()) {
                    Thread.sleep(10);
                }
                System.out.println(job);
            }
        }
        System.exit(0);
    }

    private static boolean trySend(DefaultMQProducer producer, Message message, int key) {
        try {
            return producer.send(message, new SelectMessageQueueByHash(), key).getSendStatus() == SendStatus.SEND_OK;
        } catch (Exception failure) {
            return false;
        }
    }
}
