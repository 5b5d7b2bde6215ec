import io.debezium.embedded.Connect;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.RecordChangeEvent;
import io.debezium.engine.format.ChangeEventFormat;
import java.util.Properties;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.source.SourceRecord;
import org.redisson.Redisson;
import org.redisson.api.RKeys;
import org.redisson.config.Config;

/**
 * Debezium's embedded engine, deleting the Redis key of each changed row. It takes Redis's URL and
 * PostgreSQL's port, and says its process id once it streams.
 *
 * <p>It is set up for speed: records are not converted to JSON, each batch is one DEL, offsets stay
 * in memory, and the queue is polled every millisecond instead of every 500.
 */
public class DebeziumFollower {
    public static void main(String[] args) {
        Config config = new Config();
        config.useSingleServer().setAddress(args[0]);
        RKeys keys = Redisson.create(config).getKeys();

        Properties settings = new Properties();
        settings.put("name", "bench");
        settings.put("topic.prefix", "bench");
        settings.put("connector.class", "io.debezium.connector.postgresql.PostgresConnector");
        settings.put("offset.storage", "org.apache.kafka.connect.storage.MemoryOffsetBackingStore");
        settings.put("database.hostname", "127.0.0.1");
        settings.put("database.port", args[1]);
        settings.put("database.user", "postgres");
        settings.put("database.dbname", "postgres");
        settings.put("plugin.name", "pgoutput");
        settings.put("snapshot.mode", "no_data");
        settings.put("poll.interval.ms", "1");
        // The first heartbeat shows that it streams.
        settings.put("heartbeat.interval.ms", "1000");
        settings.put("heartbeat.action.query", "SELECT pg_logical_emit_message(true, 'bench', '')");

        boolean[] hasSpoken = {false};
        DebeziumEngine.ChangeConsumer<RecordChangeEvent<SourceRecord>> consumer = (records, committer) -> {
            String[] changed = records.stream()
                    .map(RecordChangeEvent::record)
                    .filter(record -> record.topic().endsWith(".products"))
                    .map(record -> "products:" + ((Struct) record.key()).get("id"))
                    .toArray(String[]::new);
            if (changed.length > 0) {
                keys.delete(changed);
            }
            if (!records.isEmpty()) {
                committer.markProcessed(records.get(records.size() - 1));
            }
            committer.markBatchFinished();
            if (!hasSpoken[0] && !records.isEmpty()) {
                hasSpoken[0] = true;
                System.out.println("@@ " + ProcessHandle.current().pid());
            }
        };
        DebeziumEngine.create(ChangeEventFormat.of(Connect.class))
                .using(settings)
                .using((isSuccess, message, error) -> {
                    System.err.println(message);
                    System.exit(1);
                })
                .notifying(consumer)
                .build()
                .run();
    }
}
