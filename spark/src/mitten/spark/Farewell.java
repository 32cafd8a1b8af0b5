package mitten.spark;

import java.util.concurrent.TimeUnit;
import org.apache.spark.util.ShutdownHookManager;
import scala.runtime.AbstractFunction0;
import scala.runtime.BoxedUnit;

/**
 * Ends the job of a Spark that has stopped. A program often stops Spark on its way to failing, as in a `finally`, so
 * the job waits a little for the program's own end. It has no executors meanwhile.
 */
final class Farewell {
  private static final long PATIENCE_S = 10;
  /** With this priority, the hook runs just after the one that stops Spark. */
  private static final int PRIORITY = ShutdownHookManager.SPARK_CONTEXT_SHUTDOWN_PRIORITY() - 1;
  private static Lease waiting;

  private Farewell() {}

  /** Gets ready for a new Spark. If the program has stopped one before, it has got past that one, whose job ends. */
  static void prepare() {
    settle();
    ShutdownHookManager.addShutdownHook(PRIORITY, new AbstractFunction0<BoxedUnit>() {
      @Override
      public BoxedUnit apply() {
        settle();
        return BoxedUnit.UNIT;
      }
    });
  }

  static synchronized void begin(Lease lease) {
    waiting = lease;
    lease.releaseAfter(PATIENCE_S, TimeUnit.SECONDS);
    if (Ending.now() != null) {
      settle();
    }
  }

  private static synchronized void settle() {
    if (waiting != null) {
      waiting.release();
      waiting = null;
    }
  }
}
