// A Kafka Streams left join with exactly-once. Arguments: broker, source topic, output topic, window in
// milliseconds, impressions, state folder. It joins by key and record timestamp, and so parses no event.
// Prints the impressions a second after the first fifth, which warms the JVM up.

import java.time.Duration;
import java.util.Arrays;
import java.util.Properties;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.JoinWindows;
import org.apache.kafka.streams.kstream.KStream;

public class LeftJoin {
    public static void main(String[] arguments) throws Exception {
        Properties settings = new Properties();
        settings.put("bootstrap.servers", arguments[0]);
        settings.put("application.id", arguments[2]);
        settings.put("state.dir", arguments[5]);
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("default.key.serde", Serdes.ByteArraySerde.class);
        settings.put("default.value.serde", Serdes.ByteArraySerde.class);
        settings.put("num.stream.threads", Runtime.getRuntime().availableProcessors());
        // The usual advice for throughput, and for keeping the two topics in step.
        settings.put("commit.interval.ms", 1000);
        settings.put("max.task.idle.ms", 100);
        settings.put("producer.compression.type", "lz4");
        settings.put("producer.batch.size", 262144);

        AtomicLong read = new AtomicLong();
        StreamsBuilder builder = new StreamsBuilder();
        KStream<byte[], byte[]> impressions = builder.stream(arguments[1]);
        KStream<byte[], byte[]> clicks = builder.stream(arguments[1] + "-clicks");
        Duration window = Duration.ofMillis(Long.parseLong(arguments[3])), minute = Duration.ofMinutes(1);
        impressions
            .peek((key, event) -> read.incrementAndGet())
            .leftJoin(clicks, LeftJoin::label, JoinWindows.ofTimeDifferenceAndGrace(window, minute).before(minute))
            .to(arguments[2]);

        long count = Long.parseLong(arguments[4]);
        try (KafkaStreams streams = new KafkaStreams(builder.build(), settings)) {
            streams.start();
            long began = await(streams, read, count / 5), warm = read.get();
            System.out.println((count - warm) * 1e9 / (await(streams, read, count) - began));
        }
    }

    private static byte[] label(byte[] impression, byte[] click) {
        byte[] example = Arrays.copyOf(impression, impression.length + 1);
        example[impression.length] = (byte) (click == null ? 0 : 1);
        return example;
    }

    private static long await(KafkaStreams streams, AtomicLong read, long count) throws Exception {
        while (read.get() < count) {
            if (streams.state() == KafkaStreams.State.ERROR) throw new IllegalStateException("the join failed");
            Thread.sleep(20);
        }
        return System.nanoTime();
    }
}
