package mitten.node;

import java.io.File;
import java.io.IOException;
import mitten.host.Host;
import mitten.pool.Pool;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.log4j.ConsoleAppender;
import org.apache.log4j.Level;
import org.apache.log4j.Logger;
import org.apache.log4j.SimpleLayout;

/** What a NodeManager does for a container, done in the JVM that the pool has given the container to. */
public final class Node implements Host.Engine {
  private final Cache cache;
  private final WarmMain warmMain;

  /** The one argument, if there is any, is the main class that runs warm. */
  public Node(String[] arguments) {
    // The JVM's properties name the container's log files, which are not for this copy of Log4j.
    System.setProperty("log4j.defaultInitOverride", "true");
    Logger.getRootLogger().addAppender(new ConsoleAppender(new SimpleLayout(), ConsoleAppender.SYSTEM_ERR));
    Logger.getRootLogger().setLevel(Level.ERROR);
    System.clearProperty("log4j.defaultInitOverride");
    Configuration conf = new Configuration();
    UserGroupInformation.setConfiguration(conf);
    cache = new Cache(conf, new File(System.getenv("MITTEN_WORKER_DIR"), "yarn-files"));
    warmMain = arguments.length == 0 ? null : new WarmMain(arguments[0]);
    Runtime.getRuntime().addShutdownHook(new Thread(Logs::flushAtExit, "mitten-last-logs"));
  }

  @Override
  public Host.Use take(String line) throws IOException {
    return new Container(Pool.JSON.readTree(line), cache, warmMain == null ? new ShellCommand() : warmMain.next());
  }
}
