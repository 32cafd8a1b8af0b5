package mitten.warm;

import java.lang.reflect.Field;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import mitten.host.Hygiene;
import mitten.yarn.ClientCalls;
import org.apache.hadoop.yarn.webapp.WebApp;

/**
 * The seconds for which a finished ApplicationMaster of MapReduce still answers its clients. It keeps its container
 * only until a client has heard how the job ended. The rest it serves beside the JVM's next containers.
 */
final class Linger {
  private static final Set<Thread> LINGERING = ConcurrentHashMap.newKeySet();

  private Linger() {}

  static void serveFor(long millis, Tenant tenant) throws InterruptedException {
    long until = System.currentTimeMillis() + millis;
    LINGERING.add(Thread.currentThread());
    ClientCalls calls = ClientCalls.latest();
    try {
      // Guice keeps a web application in static fields, so the next can start only once this one has stopped.
      Object service = Hygiene.field(calls.handler.getClass(), "this$0").get(calls.handler);
      Field field = Hygiene.field(service.getClass(), "webApp");
      if (field.get(service) != null) {
        ((WebApp) field.get(service)).stop();
        field.set(service, null);
      }
    } catch (ReflectiveOperationException error) {
      tenant.spoil("its web application could not be stopped: " + error);
    }
    calls.awaitInformedClient(until);
    tenant.end(0, null);
    Thread.sleep(Math.max(0, until - System.currentTimeMillis()));
  }

  static void done() {
    LINGERING.remove(Thread.currentThread());
  }

  static void awaitAll() throws InterruptedException {
    for (Thread thread : LINGERING) {
      thread.join();
    }
  }
}
