import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.net.InetSocketAddress;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Collectors;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.cache.CuratorCache;
import org.apache.curator.framework.recipes.leader.LeaderLatch;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.framework.state.ConnectionState;
import org.apache.curator.framework.state.SessionConnectionStateErrorPolicy;
import org.apache.curator.retry.RetryNTimes;
import org.apache.zookeeper.ZooKeeper;
import org.apache.zookeeper.client.HostProvider;

/**
 * Curator's lock, latch and cache. The argument lists the members, with the leader first.
 * It prints "kill the leader", waits for a line, and prints "passed" if every check held.
 */
public class CuratorRecipes {
    static final ExecutorService THREADS = Executors.newCachedThreadPool();

    public static void main(String[] args) {
        try {
            run(args[0]);
            System.out.println("passed");
        } catch (Throwable failure) {
            failure.printStackTrace(System.out);
        }
        System.exit(0);
    }

    static void run(String hosts) throws Exception {
        CuratorFramework holder = builder(hosts).ensembleTracker(false)
            .zookeeperFactory((connect, timeout, watcher, readOnly) ->
                new ZooKeeper(connect, timeout, watcher, readOnly, new InOrder(hosts)))
            .build();
        List<ConnectionState> states = new CopyOnWriteArrayList<>();
        holder.getConnectionStateListenable().addListener((client, state) -> states.add(state));
        holder.start();
        CuratorFramework rival = builder(hosts.split(",")[1]).build();
        rival.start();
        await("Curator learns the members from /zookeeper/config", () ->
            Set.of(rival.getZookeeperClient().getCurrentConnectionString().split(","))
                .equals(Set.of(hosts.split(","))));

        InterProcessMutex lock = new InterProcessMutex(holder, "/lock");
        lock.acquire();
        Future<?> rivalsTurn = THREADS.submit(() -> {
            InterProcessMutex rivalsLock = new InterProcessMutex(rival, "/lock");
            rivalsLock.acquire();
            rivalsLock.release();
            return null;
        });
        LeaderLatch first = new LeaderLatch(holder, "/latch", "first");
        first.start();
        first.await();
        LeaderLatch second = new LeaderLatch(rival, "/latch", "second");
        second.start();
        rival.create().creatingParentsIfNeeded().forPath("/cache/a/old", "1".getBytes());
        rival.setData().forPath("/cache/a", "1".getBytes());
        rival.setData().forPath("/cache", "1".getBytes());
        CuratorCache cache = CuratorCache.build(holder, "/cache");
        cache.start();
        await("the cache loads", () -> cache.size() == 3);
        await("the rival queues", () ->
            lock.getParticipantNodes().size() == 2 && first.getParticipants().size() == 2);

        AtomicBoolean counting = new AtomicBoolean(true);
        AtomicInteger increments = new AtomicInteger();
        holder.create().forPath("/count", "0".getBytes());
        List<Future<?>> counters = new ArrayList<>();
        for (CuratorFramework client : List.of(holder, rival)) {
            counters.add(THREADS.submit(() -> count(client, counting, increments)));
        }
        await("counting starts", () -> increments.get() >= 20);

        System.out.println("kill the leader");
        new BufferedReader(new InputStreamReader(System.in)).readLine();

        rival.delete().quietly().forPath("/cache/a/old");
        rival.setData().forPath("/cache/a", "2".getBytes());
        await("the holder moves to another member", () -> states.contains(ConnectionState.RECONNECTED));
        int beforeReconnect = increments.get();
        await("counting goes on", () -> increments.get() >= beforeReconnect + 20);
        counting.set(false);
        for (Future<?> counter : counters) {
            counter.get(60, TimeUnit.SECONDS);
        }
        await("no increment is lost", () -> new String(rival.getData().forPath("/count")).equals("" + increments));
        check("the session survives", !states.contains(ConnectionState.LOST));

        await("the cache catches up", () -> contents(cache).equals(Map.of("/cache", "1", "/cache/a", "2")));
        rival.create().forPath("/cache/a/new", "3".getBytes());
        await("the cache still watches", () -> "3".equals(contents(cache).get("/cache/a/new")));

        check("the lock stays held", !rivalsTurn.isDone());
        lock.release();
        rivalsTurn.get(60, TimeUnit.SECONDS);
        await("the lock's container is reaped", () -> rival.checkExists().forPath("/lock") == null);

        check("the latch stays held", first.hasLeadership() && !second.hasLeadership());
        first.close();
        check("the latch passes on", second.await(60, TimeUnit.SECONDS));
    }

    /** Only the lock keeps this from losing increments. */
    static Void count(CuratorFramework client, AtomicBoolean counting, AtomicInteger increments) throws Exception {
        InterProcessMutex lock = new InterProcessMutex(client, "/count-lock");
        while (counting.get()) {
            lock.acquire();
            int value = Integer.parseInt(new String(client.getData().forPath("/count")));
            client.setData().forPath("/count", ("" + (value + 1)).getBytes());
            increments.incrementAndGet();
            lock.release();
        }
        return null;
    }

    static CuratorFrameworkFactory.Builder builder(String hosts) {
        return CuratorFrameworkFactory.builder().connectString(hosts).sessionTimeoutMs(30_000)
            .connectionStateErrorPolicy(new SessionConnectionStateErrorPolicy())
            .retryPolicy(new RetryNTimes(100, 100));
    }

    static Map<String, String> contents(CuratorCache cache) {
        return cache.stream().collect(Collectors.toMap(node -> node.getPath(), node -> new String(node.getData())));
    }

    static void check(String claim, boolean holds) {
        if (!holds) {
            throw new AssertionError(claim);
        }
    }

    static void await(String claim, Callable<Boolean> condition) throws Exception {
        long deadline = System.nanoTime() + TimeUnit.SECONDS.toNanos(60);
        while (!condition.call()) {
            check(claim, System.nanoTime() < deadline);
            Thread.sleep(10);
        }
    }

    /** Tries the members in the order given, so that the holder starts on the one that will be killed. */
    static class InOrder implements HostProvider {
        final String[] hosts;
        int attempts;

        InOrder(String hosts) {
            this.hosts = hosts.split(",");
        }

        public int size() {
            return hosts.length;
        }

        public InetSocketAddress next(long spinDelay) {
            String[] address = hosts[attempts++ % hosts.length].split(":");
            return new InetSocketAddress(address[0], Integer.parseInt(address[1]));
        }

        public void onConnected() {}

        public boolean updateServerList(Collection<InetSocketAddress> servers, InetSocketAddress current) {
            return false;
        }
    }
}
