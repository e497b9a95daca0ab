import com.alibaba.fastjson.JSON;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/**
 * RocketMQ's own client, as the other side of the interoperation tests. It prints one JSON object a line.
 *
 * <pre>
 * send    NAME_SERVER TOPIC          sends a fixed set of messages, and prints what the broker said of them
 * consume NAME_SERVER TOPIC GROUP    prints each message that it gets as a member, until its input closes
 * </pre>
 */
public class RocketMqPeer {
    private static final PrintStream OUT = new PrintStream(System.out, true, StandardCharsets.UTF_8);

    /** The default of 3 s is too short for a cold JVM on a busy machine. */
    private static final int TIMEOUT_MS = 60_000;

    public static void main(String[] args) {
        try {
            switch (args[0]) {
                case "send" -> send(args[1], args[2]);
                case "consume" -> consume(args[1], args[2], args[3]);
                default -> throw new IllegalArgumentException("unknown command " + args[0]);
            }
        } catch (Exception failure) {
            // The client's threads would keep the process alive.
            failure.printStackTrace();
            System.exit(1);
        }
        System.exit(0);
    }

    private static void send(String nameServer, String topic) throws Exception {
        var producer = new TransactionMQProducer("peer");
        producer.setNamesrvAddr(nameServer);
        producer.setSendMsgTimeout(TIMEOUT_MS);
        producer.setMqClientApiTimeout(TIMEOUT_MS);
        producer.setTransactionListener(new TransactionListener() {
            @Override
            public LocalTransactionState executeLocalTransaction(Message message, Object outcome) {
                return (LocalTransactionState) outcome;
            }

            @Override
            public LocalTransactionState checkLocalTransaction(MessageExt message) {
                return LocalTransactionState.UNKNOW;
            }
        });
        producer.start();

        var bare = producer.send(message(topic, "bare"));

        var full = message(topic, "full");
        full.setTags("created");
        full.setKeys(List.of("k1", "k2"));
        full.setFlag(-7);
        full.setBuyerId("buyer-1");
        full.setWaitStoreMsgOK(false);
        full.putUserProperty("city", "\u4e0a\u6d77");
        producer.send(full);

        for (var codec : CompressionType.values()) {
            producer.setCompressType(codec);
            producer.send(message(topic, codec.name().repeat(2000)));
        }
        producer.send(List.of(message(topic, "batch-0"), message(topic, "batch-1")));

        var level = message(topic, "level");
        level.setDelayTimeLevel(1);
        producer.send(level);

        var timer = message(topic, "timer");
        long due = System.currentTimeMillis() + 1500;
        timer.setDeliverTimeMs(due);
        producer.send(timer);

        producer.sendMessageInTransaction(message(topic, "rolled back"), LocalTransactionState.ROLLBACK_MESSAGE);
        var committed = producer.sendMessageInTransaction(message(topic, "committed"), LocalTransactionState.COMMIT_MESSAGE);
        // A commit is sent one-way. This round trip follows it on the same socket.
        producer.send(message(topic, "last"));

        OUT.println(JSON.toJSONString(Map.of("bare", bare.getMsgId(), "due", due, "transaction", committed.getMsgId())));
        producer.shutdown();
    }

    private static void consume(String nameServer, String topic, String group) throws Exception {
        var consumer = new DefaultMQPushConsumer(group);
        consumer.setNamesrvAddr(nameServer);
        consumer.setMqClientApiTimeout(TIMEOUT_MS);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setAwaitTerminationMillisWhenShutdown(10_000);
        consumer.subscribe(topic, "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            messages.forEach(message -> OUT.println(JSON.toJSONString(describe(message))));
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        System.in.readAllBytes();
        consumer.shutdown();
    }

    private static Map<String, Object> describe(MessageExt message) {
        return Map.of(
            "body", new String(message.getBody(), StandardCharsets.UTF_8),
            "id", message.getMsgId(),
            "queue", message.getQueueId(),
            "flag", message.getFlag(),
            "tag", String.valueOf(message.getTags()),
            "keys", String.valueOf(message.getKeys()),
            "wait", message.isWaitStoreMsgOK(),
            "level", message.getDelayTimeLevel(),
            "buyer", String.valueOf(message.getBuyerId()),
            "properties", message.getProperties());
    }

    private static Message message(String topic, String body) {
        return new Message(topic, body.getBytes(StandardCharsets.UTF_8));
    }
}
