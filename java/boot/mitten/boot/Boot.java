package mitten.boot;

import java.io.File;
import java.io.FileDescriptor;
import java.net.URL;
import java.net.URLClassLoader;
import java.util.List;
import mitten.host.Host;
import mitten.host.Hygiene;

/**
 * The main class of a JVM that runs YARN containers.
 *
 * <p>It has Hadoop twice. The node's copy fetches each container's files, as a NodeManager would. The container's own
 * copy may be among those files, so the system's {@link Loader} gets its class path only afterwards.
 */
public final class Boot {
  /**
   * The names of the two jars in a container's folder. They lack `.jar`, so that a class path of `*` leaves them out.
   */
  public static final String BOOT_JAR = ".mitten-boot";
  public static final String YARN_JAR = ".mitten-yarn";
  /**
   * The JVM may gain this many threads, since finished ApplicationMasters of MapReduce serve their clients for some
   * seconds more.
   */
  private static final int MORE_THREADS = 128;
  private static final int USES_PER_CHECK = 10;

  private Boot() {}

  /**
   * The one argument is the main class that is to run warm. With no argument, each container's command is run by a
   * shell.
   */
  public static void main(String[] arguments) throws Exception {
    List<URL> path = ClassPath.urls(System.getenv("MITTEN_NODE_CLASSPATH").split(":"));
    path.add(new File(YARN_JAR).toURI().toURL());
    ClassLoader node = new URLClassLoader(path.toArray(new URL[0]), Boot.class.getClassLoader());
    if (node.getResource("org/apache/hadoop/fs/FileSystem.class") == null) {
      System.err.println("mitten: " + System.getenv("MITTEN_HOST") + " has no Hadoop in yarn.application.classpath, or"
          + " where the submitting machine has it: " + System.getenv("MITTEN_NODE_CLASSPATH"));
      System.exit(127);
    }
    Thread.currentThread().setContextClassLoader(node);
    Object engine = node.loadClass("mitten.node.Node").getConstructor(String[].class).newInstance((Object) arguments);
    Host.serve(FileDescriptor.in, (Host.Engine) engine, new Hygiene(MORE_THREADS, USES_PER_CHECK));
  }
}
