import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Set;
import java.util.TreeSet;
import java.util.stream.Stream;
import org.apache.hadoop.io.RawComparator;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.io.WritableUtils;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapred.Partitioner;
import org.apache.hadoop.util.ReflectionUtils;

/**
 * Shares out and sorts lines with Hadoop's own classes. Each argument is a folder with the files `conf` and `random`.
 * It gets `in`, which leaves out the lines that tie with an earlier one, since Hadoop gives those no order, and
 * `expected-N` for each reducer. A line's key is all before its last tab.
 */
public final class StreamingOracle {
  private StreamingOracle() {}

  @SuppressWarnings("unchecked")
  public static void main(String[] folders) throws Exception {
    for (String folder : folders) {
      JobConf conf = new JobConf();
      conf.setMapOutputKeyClass(Text.class);
      for (String setting : Files.readAllLines(Path.of(folder, "conf"))) {
        String[] parts = setting.split("=", 2);
        conf.set(parts[0], parts[1]);
      }
      // Hadoop's newer interface has a key of its own for this.
      String usual = conf.getPartitionerClass().getName();
      conf.setIfUnset("mapred.partitioner.class", conf.get("mapreduce.job.partitioner.class", usual));
      Partitioner<Text, Text> partitioner = ReflectionUtils.newInstance(conf.getPartitionerClass(), conf);
      RawComparator<Text> comparator = conf.getOutputKeyComparator();
      Set<String> lines = new TreeSet<>((one, other) -> {
        byte[] left = WritableUtils.toByteArray(key(one));
        byte[] right = WritableUtils.toByteArray(key(other));
        return comparator.compare(left, 0, sizeOf(key(one)), right, 0, sizeOf(key(other)));
      });
      Stream<String> random = Files.readAllLines(Path.of(folder, "random")).stream();
      Files.write(Path.of(folder, "in"), random.filter(lines::add).toList());
      int reducers = conf.getNumReduceTasks();
      for (int reducer = 0; reducer < reducers; reducer++) {
        int own = reducer;
        Iterable<String> share =
            lines.stream().filter(line -> partitioner.getPartition(key(line), null, reducers) == own)::iterator;
        Files.write(Path.of(folder, "expected-" + reducer), share);
      }
    }
  }

  private static Text key(String line) {
    return new Text(line.substring(0, line.lastIndexOf('\t')));
  }

  /** As it is serialized. */
  private static int sizeOf(Text key) {
    return WritableUtils.getVIntSize(key.getLength()) + key.getLength();
  }
}
