import com.fasterxml.jackson.databind.ObjectMapper;
import com.github.benmanes.caffeine.cache.Caffeine;
import com.github.benmanes.caffeine.cache.LoadingCache;
import java.io.BufferedReader;
import java.io.File;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicInteger;
import org.redisson.Redisson;
import org.redisson.api.RLocalCachedMap;
import org.redisson.api.RedissonClient;
import org.redisson.api.options.LocalCachedMapOptions;
import org.redisson.config.Config;
import org.redisson.config.ConstantDelay;

/**
 * A contender's process; bench/cache/src/foreign.rs describes its orders. Its argument is "caffeine"
 * or "redisson".
 */
public final class CacheWorker {
    private static final Duration TTL = Duration.ofHours(1);
    private static final int ENTRIES = 2_000_000;
    private static final long SPAN_NANOS = 200_000_000;
    private static final AtomicInteger LOADS = new AtomicInteger();
    private static final ExecutorService THREADS = Executors.newCachedThreadPool();

    public static final class Product {
        public long id, version;
        public int price_cents;
        public String name, description;
        public List<Review> reviews;

        /** What the database gives: a new object each time. */
        Product load() {
            LOADS.incrementAndGet();
            Product row = new Product();
            row.price_cents = price_cents;
            row.name = name;
            row.description = description;
            row.reviews = reviews;
            return row;
        }
    }

    public static final class Review {
        public int stars;
        public String text;
    }

    private interface Cache {
        Product get(String key);

        default CompletableFuture<?> getAsync(String key) {
            return CompletableFuture.completedFuture(get(key));
        }

        default void close() {}
    }

    /** Without a MapLoader, which would take a lock for each miss. */
    private record LocalMap(RedissonClient client, RLocalCachedMap<String, Product> map, Product row) implements Cache {
        public Product get(String key) {
            return map.get(key);
        }

        public CompletableFuture<?> getAsync(String key) {
            return map.getAsync(key).toCompletableFuture().thenCompose(held ->
                    held == null ? map.fastPutAsync(key, row.load()) : CompletableFuture.completedFuture(true));
        }

        public void close() {
            client.shutdown();
        }
    }

    public static void main(String[] args) throws Exception {
        // Redisson's threads would keep a failed process alive.
        Thread.currentThread().setUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            System.exit(1);
        });
        BufferedReader orders = new BufferedReader(new InputStreamReader(System.in));
        Cache cache = null;
        for (String order; (order = orders.readLine()) != null; ) {
            String[] words = order.split(" ");
            Object answer = "done";
            switch (words[0]) {
                case "connect" -> {
                    Product row = new ObjectMapper().readValue(new File(words[2]), Product.class);
                    cache = args[0].equals("caffeine") ? caffeine(row) : redisson(words[1], row);
                }
                case "close" -> cache.close();
                case "read" -> {
                    System.out.println("@@ " + read(cache, keysIn(words[1]), Integer.parseInt(words[2])));
                    answer = LOADS.getAndSet(0);
                }
                case "hit" -> answer = hit(cache, keysIn(words[1]), Integer.parseInt(words[2]));
                default -> throw new IllegalArgumentException(order);
            }
            System.out.println("@@ " + answer);
        }
    }

    private static Cache caffeine(Product row) {
        LoadingCache<String, Product> cache =
                Caffeine.newBuilder().maximumSize(ENTRIES).expireAfterWrite(TTL).build(key -> row.load());
        return cache::get;
    }

    private static Cache redisson(String url, Product row) {
        Config config = new Config();
        // Or large values would time out, and so would a crowd that waits for a connection.
        config.useSingleServer().setAddress(url).setTimeout(60_000).setRetryDelay(new ConstantDelay(Duration.ofMinutes(1)));
        RedissonClient client = Redisson.create(config);
        var options = LocalCachedMapOptions.<String, Product>name("products")
                .timeToLive(TTL)
                // Spares each read the encoding and hashing of its key. It rules out Caffeine as the provider.
                .useObjectAsCacheKey(true);
        return new LocalMap(client, client.getLocalCachedMap(options), row);
    }

    private static double read(Cache cache, String[] keys, int callers) {
        long began = System.nanoTime();
        AtomicInteger next = new AtomicInteger();
        CompletableFuture<?>[] all = new CompletableFuture<?>[callers];
        for (int caller = 0; caller < callers; caller++) {
            CompletableFuture<Void> done = new CompletableFuture<>();
            readOn(cache, keys, next, done);
            all[caller] = done;
        }
        CompletableFuture.allOf(all).join();
        return (System.nanoTime() - began) / 1e9;
    }

    /** A caller that holds no thread while it waits. */
    private static void readOn(Cache cache, String[] keys, AtomicInteger next, CompletableFuture<Void> done) {
        for (int index; (index = next.getAndIncrement()) < keys.length; ) {
            CompletableFuture<?> read = cache.getAsync(keys[index]);
            if (read.isCompletedExceptionally() || !read.isDone()) {
                read.whenComplete((value, error) -> {
                    if (error == null) {
                        readOn(cache, keys, next, done);
                    } else {
                        done.completeExceptionally(error);
                    }
                });
                return;
            }
        }
        done.complete(null);
    }

    private static double hit(Cache cache, String[] keys, int threads) throws Exception {
        List<Callable<Double>> loops = new ArrayList<>();
        for (int thread = 0; thread < threads; thread++) {
            int first = thread * 500_009;
            loops.add(() -> secondsAHit(cache, keys, first));
        }
        double mean = 0;
        for (Future<Double> seconds : THREADS.invokeAll(loops)) {
            mean += seconds.get() / threads;
        }
        return mean;
    }

    private static double secondsAHit(Cache cache, String[] keys, int first) {
        long began = System.nanoTime();
        int calls = 0;
        while (System.nanoTime() - began < SPAN_NANOS) {
            for (int call = 0; call < 1024; call++) {
                if (cache.get(keys[(first + calls++) & (keys.length - 1)]).version != 0) {
                    throw new IllegalStateException("no such version was loaded");
                }
            }
        }
        return (System.nanoTime() - began) / 1e9 / calls;
    }

    private static String[] keysIn(String file) throws IOException {
        String[] keys = Files.readAllLines(Path.of(file)).toArray(String[]::new);
        // So that the garbage of the set-up is not collected on the clock.
        System.gc();
        return keys;
    }
}
