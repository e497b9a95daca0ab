import org.apache.rocketmq.store.ha.DefaultHAService;

/** RocketMQ's replication port ignores bindAddress. A lone master needs none, so this service opens none. */
public class NoReplicationPort extends DefaultHAService {
    @Override
    public void start() {}
}
