import java.lang.reflect.Field;
import java.net.InetAddress;
import org.apache.rocketmq.broker.BrokerController;
import org.apache.rocketmq.broker.BrokerStartup;

/**
 * Starts a broker, and says when clients can find it.
 *
 * <p>RocketMQ reports success once it has tried to register with the name servers that it is connected to. Often
 * that is none yet, and its next try comes ten seconds later.
 */
public class RegisteredBroker {
    public static void main(String[] args) throws InterruptedException, ReflectiveOperationException {
        replicateOnLoopback();
        BrokerController broker = BrokerStartup.start(BrokerStartup.createBrokerController(args));
        while (broker.getBrokerOuterAPI().getRemotingClient().getAvailableNameSrvList().isEmpty()) {
            Thread.sleep(20);
        }
        broker.registerBrokerAll(true, false, true);
        System.out.println("registered with the name server");
    }

    /** The replication port ignores bindAddress, and takes the JVM's wildcard address. This makes that the loopback address. */
    private static void replicateOnLoopback() throws ReflectiveOperationException {
        Field implField = InetAddress.class.getDeclaredField("impl");
        implField.setAccessible(true);
        Object impl = implField.get(null);
        Field wildcard = impl.getClass().getDeclaredField("anyLocalAddress");
        wildcard.setAccessible(true);
        wildcard.set(impl, InetAddress.getLoopbackAddress());
    }
}
