import java.nio.file.*;
import java.util.*;
import org.apache.hadoop.hive.conf.HiveConf;
import org.apache.hadoop.hive.ql.*;
import org.apache.hadoop.hive.ql.processors.*;
import org.apache.hadoop.hive.ql.session.SessionState;

/** Runs a file of statements with Hive's own compiler, for `hive-sql`. */
public final class HiveSql {
  public static void main(String[] args) throws Exception {
    String script = Files.readString(Path.of(args[0])).replaceAll("(?m)^\\s*--.*$", "");
    int code = 0;
    try {
      for (String statement : ("!session;\n" + script).split("(?m);\\s*$")) {
        if (!statement.isBlank()) {
          long start = System.nanoTime();
          run(statement.strip());
          System.err.printf("%7.2f s  %.70s%n", (System.nanoTime() - start) / 1e9,
              statement.strip().replaceAll("\\s+", " "));
        }
      }
    } catch (Throwable error) {
      error.printStackTrace();
      code = 1;
    }
    closeSession();
    System.exit(code);
  }

  @SuppressWarnings("try")
  private static void run(String statement) throws Exception {
    String[] words = statement.split("\\s+");
    if (words[0].equals("!sleep")) {
      Thread.sleep(1000 * Long.parseLong(words[1]));
    } else if (words[0].equals("!session")) {
      closeSession();
      SessionState session = new SessionState(new HiveConf(SessionState.class), System.getProperty("user.name"));
      session.out = new org.apache.hadoop.hive.common.io.SessionStream(System.out, true, "UTF-8");
      session.err = new org.apache.hadoop.hive.common.io.SessionStream(System.err, true, "UTF-8");
      SessionState.start(session); // waits for the Tez AM
    } else {
      try (CommandProcessor processor = CommandProcessorFactory.get(words, SessionState.get().getConf())) {
        if (processor instanceof IDriver driver) {
          driver.run(statement);
          for (List<Object> rows = new ArrayList<>(); driver.getResults(rows); rows.clear()) {
            rows.forEach(System.out::println);
          }
        } else {
          processor.run(statement.substring(words[0].length()).strip());
        }
      }
    }
  }

  private static void closeSession() throws Exception {
    if (SessionState.get() != null) {
      SessionState.get().close();
    }
  }
}
