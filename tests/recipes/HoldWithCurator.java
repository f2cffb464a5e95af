import java.util.concurrent.TimeUnit;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.leader.LeaderLatch;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.framework.recipes.locks.InterProcessReadWriteLock;
import org.apache.curator.retry.RetryNTimes;

/** Reads lines of "KIND PATH MILLISECONDS", tries for that long, keeps what it gets and prints whether it did. */
public class HoldWithCurator {
    public static void main(String[] args) throws Exception {
        try (CuratorFramework zk = CuratorFrameworkFactory.newClient(args[0], 6000, 6000, new RetryNTimes(10, 100))) {
            zk.start();
            java.util.Scanner input = new java.util.Scanner(System.in);
            while (input.hasNext()) {
                System.out.println(take(zk, input.next(), input.next(), input.nextLong()));
            }
        }
    }

    static boolean take(CuratorFramework zk, String kind, String path, long wait) throws Exception {
        if (kind.equals("election")) {
            LeaderLatch latch = new LeaderLatch(zk, path, "curator");
            latch.start();
            return latch.await(wait, TimeUnit.MILLISECONDS);
        }
        InterProcessReadWriteLock pair = new InterProcessReadWriteLock(zk, path);
        InterProcessMutex lock = kind.equals("lock") ? new InterProcessMutex(zk, path)
            : kind.equals("read_lock") ? pair.readLock() : pair.writeLock();
        return lock.acquire(wait, TimeUnit.MILLISECONDS);
    }
}
