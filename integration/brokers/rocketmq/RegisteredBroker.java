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
        OnLoopback.replaceWildcardAddress();
        BrokerController broker = BrokerStartup.start(BrokerStartup.createBrokerController(args));
        while (broker.getBrokerOuterAPI().getRemotingClient().getAvailableNameSrvList().isEmpty()) {
            Thread.sleep(20);
        }
        broker.registerBrokerAll(true, false, true);
        System.out.println("registered with the name server");
    }
}
