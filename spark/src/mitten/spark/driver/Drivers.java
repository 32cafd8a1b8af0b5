package mitten.spark.driver;

import java.io.ByteArrayInputStream;
import java.io.FileDescriptor;
import java.io.IOException;
import mitten.host.Host;
import mitten.host.Hygiene;
import mitten.host.Variables;
import mitten.pool.Pool;
import mitten.spark.Agent;
import mitten.spark.Ending;

/**
 * The main class of a JVM that is the driver of one application after another. `spark-submit` starts it as if it were
 * an application, so that the JVM has the options and the class path that Spark gives any driver.
 */
public final class Drivers {
  private static final int MORE_THREADS = 48;
  private static final int USES_PER_CHECK = 5;
  /**
   * The descriptor of the pool's socket. It is not standard input, from which the application's own processes would
   * read.
   */
  private static final int ORDERS = 9;

  private Drivers() {}

  public static void main(String[] arguments) throws IOException, InterruptedException, ReflectiveOperationException {
    Thread.currentThread().setName("mitten-host");
    Thread.currentThread().setContextClassLoader(ClassLoader.getSystemClassLoader());
    System.setProperties(Agent.firstProperties());
    System.setIn(new ByteArrayInputStream(new byte[0]));
    Ending.watch(Application::onExit);
    Hooks hooks = new Hooks();
    Variables variables = new Variables();
    DriverStatics.reset();
    FileDescriptor orders = new FileDescriptor();
    Hygiene.field(FileDescriptor.class, "fd").set(orders, ORDERS);
    Host.Engine engine = line -> new Application(Pool.JSON.readTree(line), hooks, variables);
    Host.serve(orders, engine, new Hygiene(MORE_THREADS, USES_PER_CHECK));
  }
}
