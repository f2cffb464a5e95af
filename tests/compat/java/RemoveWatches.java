import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.BlockingQueue;
import org.apache.zookeeper.AddWatchMode;
import org.apache.zookeeper.KeeperException;
import org.apache.zookeeper.Watcher;
import org.apache.zookeeper.Watcher.WatcherType;
import org.apache.zookeeper.ZooKeeper;

/** Prints what the Java client makes of removing watches from the node at args[1]. */
public class RemoveWatches {
    public static void main(String[] args) throws Exception {
        ZooKeeper zk = new ZooKeeper(args[0], 30_000, event -> {});
        String path = args[1];
        Watcher once = printer("once");
        Watcher lasting = printer("lasting");

        zk.getData(path, once, null);
        zk.removeWatches(path, once, WatcherType.Data, false);
        change(zk, path);

        zk.addWatch(path, lasting, AddWatchMode.PERSISTENT);
        zk.getData(path, once, null);
        zk.removeAllWatches(path, WatcherType.Data, false);
        change(zk, path);

        zk.removeAllWatches(path, WatcherType.Any, false);
        change(zk, path);
        try {
            zk.removeAllWatches(path, WatcherType.Any, false);
        } catch (KeeperException refusal) {
            System.out.println(refusal.code());
        }
        zk.close();
    }

    static Watcher printer(String name) {
        return event -> System.out.println(name + " " + event.getType());
    }

    /** The callback runs on the event thread, after every event that came before it. */
    static void change(ZooKeeper zk, String path) throws Exception {
        BlockingQueue<Integer> done = new ArrayBlockingQueue<>(1);
        zk.setData(path, null, -1, (code, ignored, context, stat) -> done.add(code), null);
        System.out.println("set " + done.take());
    }
}
