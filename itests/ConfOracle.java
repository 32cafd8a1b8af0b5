import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.List;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;

/**
 * Prints what Hadoop's own Configuration makes of a pool's two files, in each folder given.
 *
 * <p>A line is a folder, a key and its value, the last two in hexadecimal. The value is "!" if
 * reading it throws. A folder whose files Hadoop refuses gets no line.
 */
public final class ConfOracle {
  private ConfOracle() {}

  public static void main(String[] folders) {
    for (String folder : folders) {
      Configuration conf = new Configuration(false);
      conf.addResource(new Path(folder, "mitten-site.xml"));
      conf.addResource(new Path(folder, "capacity-scheduler.xml"));
      List<String> keys = new ArrayList<>(List.of("a", "b", "c", "d"));
      try {
        conf.forEach(entry -> keys.add(entry.getKey()));
      } catch (RuntimeException refused) {
        continue;
      }
      keys.stream().distinct().forEach(key -> System.out.println(folder + " " + hex(key) + " " + value(conf, key)));
    }
  }

  private static String value(Configuration conf, String key) {
    try {
      String value = conf.get(key);
      return value == null ? "!" : hex(value);
    } catch (IllegalStateException tooManySubstitutions) {
      return "!";
    }
  }

  private static String hex(String text) {
    return HexFormat.of().formatHex(text.getBytes(StandardCharsets.UTF_8));
  }
}
