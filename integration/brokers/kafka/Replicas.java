import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.ListTopicsOptions;
import org.apache.kafka.clients.admin.NewPartitionReassignment;
import org.apache.kafka.common.ElectionType;
import org.apache.kafka.common.Node;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.TopicPartitionInfo;

/**
 * Looks after one broker's replicas. It takes a verb, an address and the broker's id.
 *
 * <pre>
 * catch-up    waits until they are in sync, and has the broker lead its partitions again
 * drain       takes them away
 * add         gives the broker a replica of each partition, and a third of them to lead
 * </pre>
 */
public class Replicas {
    public static void main(String[] args) throws Exception {
        Integer broker = Integer.valueOf(args[2]);
        try (Admin admin = Admin.create(Map.of("bootstrap.servers", args[1]))) {
            if (!args[0].equals("catch-up")) {
                reassign(admin, broker, args[0].equals("add"));
            }
            while (!isInSync(admin, broker)) {
                Thread.sleep(200);
            }
            admin.electLeaders(ElectionType.PREFERRED, null).partitions().get();
        }
    }

    private static void reassign(Admin admin, Integer broker, boolean isAdded) throws Exception {
        var plan = new HashMap<TopicPartition, Optional<NewPartitionReassignment>>();
        partitions(admin).forEach((name, partition) -> {
            var replicas = new ArrayList<>(ids(partition.replicas()));
            replicas.remove(broker);
            if (isAdded) {
                replicas.add(Math.floorMod(name.hashCode(), replicas.size() + 1), broker);
            }
            plan.put(name, Optional.of(new NewPartitionReassignment(replicas)));
        });
        admin.alterPartitionReassignments(plan).all().get();
        while (!admin.listPartitionReassignments().reassignments().get().isEmpty()) {
            Thread.sleep(200);
        }
    }

    private static boolean isInSync(Admin admin, Integer broker) throws Exception {
        return partitions(admin).values().stream()
                .filter(partition -> ids(partition.replicas()).contains(broker))
                .allMatch(partition -> ids(partition.isr()).contains(broker));
    }

    private static Map<TopicPartition, TopicPartitionInfo> partitions(Admin admin) throws Exception {
        var names = admin.listTopics(new ListTopicsOptions().listInternal(true)).names().get();
        var partitions = new HashMap<TopicPartition, TopicPartitionInfo>();
        for (var topic : admin.describeTopics(names).allTopicNames().get().values()) {
            for (var partition : topic.partitions()) {
                partitions.put(new TopicPartition(topic.name(), partition.partition()), partition);
            }
        }
        return partitions;
    }

    private static List<Integer> ids(List<Node> nodes) {
        return nodes.stream().map(Node::id).toList();
    }
}
