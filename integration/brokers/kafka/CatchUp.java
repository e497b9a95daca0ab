import java.util.Map;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.ListTopicsOptions;
import org.apache.kafka.common.ElectionType;
import org.apache.kafka.common.Node;

/** Waits until a broker's replicas are in sync, and has it lead its partitions again. It takes an address and the broker's id. */
public class CatchUp {
    public static void main(String[] args) throws Exception {
        try (Admin admin = Admin.create(Map.of("bootstrap.servers", args[0]))) {
            while (!isInSync(admin, Integer.parseInt(args[1]))) {
                Thread.sleep(200);
            }
            admin.electLeaders(ElectionType.PREFERRED, null).partitions().get();
        }
    }

    private static boolean isInSync(Admin admin, int broker) throws Exception {
        var names = admin.listTopics(new ListTopicsOptions().listInternal(true)).names().get();
        return admin.describeTopics(names).allTopicNames().get().values().stream()
                .flatMap(topic -> topic.partitions().stream())
                .filter(partition -> partition.replicas().stream().map(Node::id).anyMatch(id -> id == broker))
                .allMatch(partition -> partition.isr().stream().map(Node::id).anyMatch(id -> id == broker));
    }
}
