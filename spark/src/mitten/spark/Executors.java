package mitten.spark;

import java.io.FileDescriptor;
import java.io.IOException;
import mitten.host.Host;
import mitten.host.Hygiene;
import mitten.pool.Pool;

/** The main class of a JVM that is an executor of one application after another. */
public final class Executors {
  private static final int MORE_THREADS = 32;
  private static final int USES_PER_CHECK = 5;

  private Executors() {}

  /** The arguments are the executor's cores, and Spark's version, which only keeps builds apart. */
  public static void main(String[] arguments) throws IOException, InterruptedException {
    int cores = Integer.parseInt(arguments[0]);
    Host.Engine engine = line -> new Tenancy(Pool.JSON.readTree(line), cores);
    Host.serve(FileDescriptor.in, engine, new Hygiene(MORE_THREADS, USES_PER_CHECK));
  }
}
