import com.alibaba.fastjson.JSON;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.protocol.subscription.SubscriptionGroupConfig;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/**
 * RocketMQ's own client, as the other side of the interoperation tests. It prints one JSON object a line.
 *
 * <pre>
 * send    NAME_SERVER TOPIC          sends a fixed set of messages, and prints what the broker said of them
 * abandon NAME_SERVER TOPIC GROUP    as a producer of the group, leaves the half messages "yes" and "no" open, and prints their ids
 * settle  NAME_SERVER TOPIC GROUP    as a producer of the group, prints each check, and commits only "yes", until its input closes
 * consume NAME_SERVER TOPIC GROUP    prints each message that it gets as a member, until its input closes
 * put-off NAME_SERVER TOPIC GROUP    the same, but it asks for each message again, 5 s later, when it first gets it
 * suspend NAME_SERVER GROUP          keeps a group from consuming, prints an empty object, and undoes that when its input closes
 * hold    NAME_SERVER TOPIC GROUP    as an orderly member, prints each message, and finishes none until its input closes
 * reset   NAME_SERVER GROUP          gives a group the default settings, as `mqadmin updateSubGroup` does
 * delete  NAME_SERVER GROUP          deletes a group with its offsets
 * grant   NAME_SERVER RIGHT...       as the user admin, grants each "USER RESOURCE ACTION,ACTION", and makes those users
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
                case "abandon" -> abandon(args[1], args[2], args[3]);
                case "settle" -> settle(args[1], args[2], args[3]);
                case "consume" -> consume(args[1], args[2], args[3], false);
                case "put-off" -> consume(args[1], args[2], args[3], true);
                case "suspend" -> suspend(args[1], args[2]);
                case "hold" -> hold(args[1], args[2], args[3]);
                case "reset" -> reset(args[1], args[2]);
                case "delete" -> delete(args[1], args[2]);
                case "grant" -> grant(args[1], List.of(args).subList(2, args.length));
                default -> throw new IllegalArgumentException("unknown command " + args[0]);
            }
        } catch (Exception failure) {
            // The client's threads would keep the process alive.
            failure.printStackTrace();
            System.exit(1);
        }
        System.exit(0);
    }

    /** A half message's local transaction ends as the argument of its send says. */
    private static TransactionMQProducer startProducer(
            String nameServer, String group, Function<MessageExt, LocalTransactionState> check) throws Exception {
        var producer = new TransactionMQProducer(group);
        producer.setNamesrvAddr(nameServer);
        producer.setSendMsgTimeout(TIMEOUT_MS);
        producer.setMqClientApiTimeout(TIMEOUT_MS);
        producer.setHeartbeatBrokerInterval(1000);
        producer.setTransactionListener(new TransactionListener() {
            @Override
            public LocalTransactionState executeLocalTransaction(Message message, Object outcome) {
                return (LocalTransactionState) outcome;
            }

            @Override
            public LocalTransactionState checkLocalTransaction(MessageExt message) {
                return check.apply(message);
            }
        });
        producer.start();
        return producer;
    }

    private static void abandon(String nameServer, String topic, String group) throws Exception {
        var producer = startProducer(nameServer, group, message -> LocalTransactionState.UNKNOW);
        var no = producer.sendMessageInTransaction(message(topic, "no"), LocalTransactionState.UNKNOW);
        var yes = producer.sendMessageInTransaction(message(topic, "yes"), LocalTransactionState.UNKNOW);
        OUT.println(JSON.toJSONString(Map.of("no", no.getMsgId(), "yes", yes.getMsgId())));
    }

    private static void settle(String nameServer, String topic, String group) throws Exception {
        var producer = startProducer(nameServer, group, message -> {
            var body = new String(message.getBody(), StandardCharsets.UTF_8);
            OUT.println(JSON.toJSONString(Map.of("body", body, "transaction", message.getTransactionId())));
            return body.equals("yes") ? LocalTransactionState.COMMIT_MESSAGE : LocalTransactionState.ROLLBACK_MESSAGE;
        });
        // It sends heartbeats only to the brokers of a topic that it knows.
        producer.send(message(topic, "settling"));
        System.in.readAllBytes();
        producer.shutdown();
    }

    private static void send(String nameServer, String topic) throws Exception {
        var producer = startProducer(nameServer, "peer", message -> LocalTransactionState.UNKNOW);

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

    private static void consume(String nameServer, String topic, String group, boolean putsOff) throws Exception {
        var consumer = new DefaultMQPushConsumer(group);
        consumer.setNamesrvAddr(nameServer);
        consumer.setMqClientApiTimeout(TIMEOUT_MS);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setAwaitTerminationMillisWhenShutdown(10_000);
        consumer.subscribe(topic, "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            messages.forEach(message -> OUT.println(JSON.toJSONString(describe(message))));
            if (putsOff && messages.get(0).getReconsumeTimes() == 0) {
                context.setDelayLevelWhenNextConsume(2);
                return ConsumeConcurrentlyStatus.RECONSUME_LATER;
            }
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        System.in.readAllBytes();
        consumer.shutdown();
    }

    private static void suspend(String nameServer, String group) throws Exception {
        var admin = new DefaultMQAdminExt(TIMEOUT_MS);
        var broker = findBroker(admin, nameServer);
        var settings = admin.examineSubscriptionGroupConfig(broker, group);
        settings.setConsumeEnable(false);
        admin.createAndUpdateSubscriptionGroupConfig(broker, settings);
        OUT.println("{}");
        System.in.readAllBytes();
        settings.setConsumeEnable(true);
        admin.createAndUpdateSubscriptionGroupConfig(broker, settings);
        admin.shutdown();
    }

    private static void hold(String nameServer, String topic, String group) throws Exception {
        var released = new CompletableFuture<ConsumeOrderlyStatus>();
        var consumer = new DefaultMQPushConsumer(group);
        consumer.setNamesrvAddr(nameServer);
        consumer.setMqClientApiTimeout(TIMEOUT_MS);
        consumer.setAwaitTerminationMillisWhenShutdown(10_000);
        consumer.subscribe(topic, "*");
        consumer.registerMessageListener((MessageListenerOrderly) (messages, context) -> {
            messages.forEach(message -> OUT.println(JSON.toJSONString(describe(message))));
            return released.join();
        });
        consumer.start();
        System.in.readAllBytes();
        released.complete(ConsumeOrderlyStatus.SUCCESS);
        consumer.shutdown();
    }

    private static void reset(String nameServer, String group) throws Exception {
        var admin = new DefaultMQAdminExt(TIMEOUT_MS);
        var settings = new SubscriptionGroupConfig();
        settings.setGroupName(group);
        admin.createAndUpdateSubscriptionGroupConfig(findBroker(admin, nameServer), settings);
    }

    private static void delete(String nameServer, String group) throws Exception {
        var admin = new DefaultMQAdminExt(TIMEOUT_MS);
        admin.deleteSubscriptionGroup(findBroker(admin, nameServer), group, true);
    }

    private static void grant(String nameServer, List<String> rights) throws Exception {
        var admin = new DefaultMQAdminExt(new AclClientRPCHook(new SessionCredentials("admin", "admin-secret")), TIMEOUT_MS);
        var broker = findBroker(admin, nameServer);
        var users = new HashSet<String>();
        for (var right : rights) {
            var parts = right.split(" ");
            if (users.add(parts[0])) {
                admin.createUser(broker, parts[0], parts[0] + "-secret", "Normal");
            }
            admin.createAcl(broker, "User:" + parts[0], List.of(parts[1]), List.of(parts[2].split(",")), List.of(), "Allow");
        }
    }

    /** Starts the tool, and gives the address of the one broker. */
    private static String findBroker(DefaultMQAdminExt admin, String nameServer) throws Exception {
        admin.setNamesrvAddr(nameServer);
        admin.start();
        return admin.examineBrokerClusterInfo().getBrokerAddrTable().values().iterator().next().selectBrokerAddr();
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
