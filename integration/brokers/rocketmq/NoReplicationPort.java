import org.apache.rocketmq.store.ha.DefaultHAService;

/** A lone master needs no replication port, so this service opens none. */
public class NoReplicationPort extends DefaultHAService {
    @Override
    public void start() {}
}
