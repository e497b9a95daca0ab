import java.lang.reflect.Field;
import java.net.InetAddress;
import java.util.Arrays;

/**
 * Keeps RocketMQ's ports on loopback.
 *
 * <p>The replication port ignores bindAddress, and RocketMQ 4 has no such setting. Both take the JVM's wildcard address.
 */
public class OnLoopback {
    /** Runs the class that the first argument names, with the other arguments. */
    public static void main(String[] args) throws ReflectiveOperationException {
        replaceWildcardAddress();
        Object rest = Arrays.copyOfRange(args, 1, args.length);
        Class.forName(args[0]).getMethod("main", String[].class).invoke(null, rest);
    }

    static void replaceWildcardAddress() throws ReflectiveOperationException {
        Field implField = InetAddress.class.getDeclaredField("impl");
        implField.setAccessible(true);
        Object impl = implField.get(null);
        Field wildcard = impl.getClass().getDeclaredField("anyLocalAddress");
        wildcard.setAccessible(true);
        wildcard.set(impl, InetAddress.getLoopbackAddress());
    }
}
