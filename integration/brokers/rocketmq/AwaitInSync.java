import java.util.Arrays;
import java.util.List;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** Waits until brokers are in sync with their masters. It takes a controller's address and the brokers' ports. */
public class AwaitInSync {
    public static void main(String[] args) throws Exception {
        List<String> wanted = Arrays.asList(args).subList(1, args.length);
        DefaultMQAdminExt admin = new DefaultMQAdminExt();
        // It would otherwise look for name servers over HTTP.
        admin.setNamesrvAddr(args[0]);
        admin.start();
        try {
            while (!portsInSync(admin, args[0]).containsAll(wanted)) {
                Thread.sleep(300);
            }
        } finally {
            admin.shutdown();
        }
    }

    private static List<String> portsInSync(DefaultMQAdminExt admin, String controller) throws Exception {
        return admin.getInSyncStateData(controller, List.of("broker-a", "broker-b")).getReplicasInfoTable().values().stream()
                .flatMap(group -> group.getInSyncReplicas().stream())
                .filter(replica -> replica.getAlive())
                .map(replica -> replica.getBrokerAddress().split(":")[1])
                .toList();
    }
}
