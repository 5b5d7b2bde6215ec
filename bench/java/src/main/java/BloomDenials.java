import java.util.List;
import java.util.stream.LongStream;
import org.redisson.Redisson;
import org.redisson.api.RBloomFilter;
import org.redisson.api.RedissonClient;
import org.redisson.client.codec.LongCodec;
import org.redisson.config.Config;

/**
 * Times denials by Redisson's Bloom filter. Arguments: a Redis URL, the number of real keys, the
 * error rate. Says the seconds that one denial takes, then the share of unknown keys let through.
 */
public final class BloomDenials {
    private static final int BATCH = 1_000;
    private static final int WARM_UP = 30_000;
    private static final int TIMED = 20_000;

    public static void main(String[] args) {
        Config config = new Config();
        config.useSingleServer().setAddress(args[0]);
        long keys = Long.parseLong(args[1]);
        RedissonClient redisson = Redisson.create(config);
        try {
            RBloomFilter<Long> filter = redisson.getBloomFilter("products", LongCodec.INSTANCE);
            filter.tryInit(keys, Double.parseDouble(args[2]));
            for (long first = 0; first < keys; first += BATCH) {
                List<Long> batch = LongStream.range(first, first + BATCH).boxed().toList();
                filter.add(batch);
            }
            countPassed(filter, keys, WARM_UP);
            long began = System.nanoTime();
            long passed = countPassed(filter, keys + WARM_UP, TIMED);
            System.out.println("@@ " + (System.nanoTime() - began) / 1e9 / TIMED);
            System.out.println("@@ " + (double) passed / TIMED);
        } finally {
            redisson.shutdown();
        }
    }

    private static long countPassed(RBloomFilter<Long> filter, long first, int count) {
        return LongStream.range(first, first + count).filter(filter::contains).count();
    }
}
