import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.net.URI;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.Lock;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.retry.RetryForever;
import org.redisson.Redisson;
import org.redisson.api.RBucket;
import org.redisson.api.RPermitExpirableSemaphore;
import org.redisson.api.RSemaphore;
import org.redisson.api.RedissonClient;
import org.redisson.client.codec.LongCodec;
import org.redisson.config.Config;

/**
 * A contender's process; bench/locks/src/worker.rs describes its orders. Arguments: the client, the
 * URL of the locks, the URL of the data.
 */
public final class LockWorker {
    private static final int PERMITS = 8;

    /** Waits for a lock, and returns what releases it. */
    private interface Door {
        AutoCloseable enter() throws Exception;
    }

    private record Tally(long sections, long longestWait) {}

    private final ExecutorService threads = Executors.newCachedThreadPool();
    private final String client;
    private final RedissonClient redisson;
    private final RBucket<Long> counter;
    private CuratorFramework curator;

    private LockWorker(String client, String lockUrl, String dataUrl) {
        this.client = client;
        Config config = new Config();
        // There is no replica to wait for.
        config.setCheckLockSyncedSlaves(false).setUseScriptCache(true);
        config.useSingleServer().setAddress(dataUrl);
        redisson = Redisson.create(config);
        counter = redisson.getBucket("counter", LongCodec.INSTANCE);
        if (client.equals("curator")) {
            curator = CuratorFrameworkFactory.newClient(URI.create(lockUrl).getAuthority(), new RetryForever(100));
            curator.start();
        }
    }

    public static void main(String[] args) throws Exception {
        LockWorker worker = new LockWorker(args[0], args[1], args[2]);
        BufferedReader orders = new BufferedReader(new InputStreamReader(System.in));
        AutoCloseable held = null;
        say("ready");
        for (String order; (order = orders.readLine()) != null; ) {
            String[] words = order.split(" ");
            switch (words[0]) {
                case "take" -> {
                    held = worker.mutex(words[1]).enter();
                    say(micros());
                }
                case "give" -> {
                    long before = micros();
                    held.close();
                    say(before);
                }
                default -> say(worker.run(
                        words[0], words[1], Integer.parseInt(words[2]), Double.parseDouble(words[3])));
            }
        }
        System.exit(0);
    }

    private String run(String work, String name, int tasks, double seconds) throws Exception {
        long began = System.nanoTime();
        long until = began + (long) (seconds * 1e9);
        List<Callable<Tally>> jobs = new ArrayList<>();
        for (int task = 0; task < tasks; task++) {
            String own = work.equals("distinct") ? name + "-" + task : name;
            jobs.add(() -> repeat(work, own, until));
        }
        StringBuilder sections = new StringBuilder();
        long longestWait = 0;
        for (Future<Tally> tally : threads.invokeAll(jobs)) {
            sections.append(' ').append(tally.get().sections());
            longestWait = Math.max(longestWait, tally.get().longestWait());
        }
        return (System.nanoTime() - began) / 1e9 + " " + longestWait / 1e9 + sections;
    }

    private Tally repeat(String work, String name, long until) throws Exception {
        boolean rwlock = work.equals("rwlock");
        Door writing = rwlock ? door(redisson.getReadWriteLock(name).writeLock()) : mutex(name);
        Door reading = rwlock ? door(redisson.getReadWriteLock(name).readLock())
                : work.equals("semaphore") ? permit(name) : null;
        long sections = 0;
        long longestWait = 0;
        for (long asked; (asked = System.nanoTime()) < until; sections++) {
            boolean writes = reading == null || rwlock && ThreadLocalRandom.current().nextInt(20) == 0;
            try (AutoCloseable held = (writes ? writing : reading).enter()) {
                longestWait = Math.max(longestWait, System.nanoTime() - asked);
                if (!work.equals("distinct")) {
                    Long count = counter.get();
                    if (writes) {
                        counter.set(count == null ? 1 : count + 1);
                    }
                }
            }
        }
        return new Tally(sections, longestWait);
    }

    private Door mutex(String name) {
        if (curator != null) {
            InterProcessMutex mutex = new InterProcessMutex(curator, "/locks/" + name);
            return () -> {
                mutex.acquire();
                return mutex::release;
            };
        }
        return door(client.equals("redisson-fair") ? redisson.getFairLock(name) : redisson.getLock(name));
    }

    private Door permit(String name) {
        if (client.equals("redisson-unleased")) {
            RSemaphore semaphore = redisson.getSemaphore(name);
            semaphore.trySetPermits(PERMITS);
            return () -> {
                semaphore.acquire();
                return semaphore::release;
            };
        }
        RPermitExpirableSemaphore semaphore = redisson.getPermitExpirableSemaphore(name);
        semaphore.trySetPermits(PERMITS);
        return () -> {
            String permit = semaphore.acquire(10, TimeUnit.SECONDS);
            return () -> semaphore.release(permit);
        };
    }

    private static Door door(Lock lock) {
        return () -> {
            lock.lock();
            return lock::unlock;
        };
    }

    private static long micros() {
        return ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
    }

    private static void say(Object answer) {
        System.out.println("@@ " + answer);
    }
}
