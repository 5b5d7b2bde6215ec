import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.Lock;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.locks.InterProcessLock;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.framework.recipes.locks.InterProcessReadWriteLock;
import org.apache.curator.retry.RetryForever;
import org.redisson.Redisson;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;

/** A Java service on the same locks; mod.rs describes its orders. Its argument is Seawall's URL. */
public final class Peer {
    private static final int LEASE_MS = 8000;
    private static final int PATIENCE_MS = 30_000;

    private interface Door {
        /** Returns what releases the lock, or null if it stayed busy. */
        AutoCloseable enter(int seconds) throws Exception;

        /** In short waits: Redisson can miss a release, and would then wait out our long lease. */
        default AutoCloseable await() throws Exception {
            while (true) {
                AutoCloseable entered = enter(2);
                if (entered != null) {
                    return entered;
                }
            }
        }
    }

    private record Doors(Door mutex, Door write, Door read) {
        Door of(String mode) {
            return mode.equals("mutex") ? mutex : mode.equals("write") ? write : read;
        }
    }

    private interface Client {
        Doors doors(String name);
    }

    private static volatile boolean isCounting;

    public static void main(String[] args) throws Exception {
        URI url = URI.create(args[0]);
        Client client = url.getScheme().equals("zookeeper") ? curator(url) : redisson(url);
        BufferedReader orders = new BufferedReader(new InputStreamReader(System.in));
        Deque<AutoCloseable> held = new ArrayDeque<>();
        List<Future<Integer>> counters = new ArrayList<>();
        Doors doors = null;
        for (String order; (order = orders.readLine()) != null; ) {
            String[] words = order.split(" ", 3);
            Object answer = "done";
            switch (words[0]) {
                case "use" -> doors = client.doors(order.substring(4));
                case "take" -> held.add(doors.of(words[1]).await());
                case "give" -> held.remove().close();
                case "probe" -> {
                    try (AutoCloseable entered = doors.of(words[1]).enter(0)) {
                        answer = entered == null ? "busy" : "free";
                    }
                }
                case "count" -> {
                    isCounting = true;
                    Doors shared = doors;
                    for (int thread = 0; thread < 3; thread++) {
                        counters.add(Executors.newCachedThreadPool()
                                .submit(() -> count(shared, words[1], Path.of(words[2]))));
                    }
                }
                case "stop" -> {
                    isCounting = false;
                    int total = 0;
                    while (!counters.isEmpty()) {
                        total += counters.remove(0).get();
                    }
                    answer = total;
                }
                default -> throw new IllegalArgumentException(order);
            }
            System.out.println("@@ " + answer);
        }
        System.exit(0);
    }

    private static int count(Doors doors, String mode, Path file) throws Exception {
        int writes = 0;
        for (; isCounting; writes++) {
            try (AutoCloseable writing = doors.of(mode).await()) {
                int count = Integer.parseInt(Files.readString(file));
                Thread.sleep(1);
                Files.writeString(file, Integer.toString(count + 1));
            }
            if (mode.equals("write")) {
                try (AutoCloseable reading = doors.read.await()) {
                    String first = Files.readString(file);
                    Thread.sleep(1);
                    if (!first.equals(Files.readString(file))) {
                        Runtime.getRuntime().halt(1);
                    }
                }
            }
        }
        return writes;
    }

    private static Client redisson(URI url) {
        Config config = new Config();
        config.setLockWatchdogTimeout(LEASE_MS).setThreads(2).setNettyThreads(2);
        String server = "redis://" + url.getAuthority().split(",")[0];
        if (url.getScheme().endsWith("cluster")) {
            config.useClusterServers().addNodeAddress(server).setTimeout(PATIENCE_MS)
                    .setMasterConnectionMinimumIdleSize(2).setSlaveConnectionMinimumIdleSize(1);
        } else {
            config.useSingleServer().setAddress(server).setTimeout(PATIENCE_MS).setConnectionMinimumIdleSize(2);
        }
        RedissonClient client = Redisson.create(config);
        return name -> new Doors(
                door(client.getLock(name)),
                door(client.getReadWriteLock(name).writeLock()),
                door(client.getReadWriteLock(name).readLock()));
    }

    private static Door door(Lock lock) {
        return seconds -> lock.tryLock(seconds, TimeUnit.SECONDS) ? lock::unlock : null;
    }

    private static Client curator(URI url) {
        CuratorFramework client = CuratorFrameworkFactory.newClient(
                url.getAuthority(), LEASE_MS, PATIENCE_MS, new RetryForever(100));
        client.start();
        return name -> {
            String path = url.getPath() + "/" + name;
            InterProcessReadWriteLock both = new InterProcessReadWriteLock(client, path);
            return new Doors(
                    door(new InterProcessMutex(client, path)), door(both.writeLock()), door(both.readLock()));
        };
    }

    private static Door door(InterProcessLock lock) {
        return seconds -> lock.acquire(seconds, TimeUnit.SECONDS) ? lock::release : null;
    }
}
