package mitten.yarn;

import java.lang.reflect.InvocationHandler;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;

/** Tells when a client of MapReduce's ApplicationMaster has heard how its job ended, and has nothing more to ask. */
public final class ClientCalls implements InvocationHandler {
  /** A client that is silent for this long has finished. It asks for the counters straight after the job's state. */
  private static final long QUIET_MS = 20;
  private static volatile ClientCalls latest;

  public final Object handler;
  private boolean hasHeard;
  private long lastCallAt;

  private ClientCalls(Object handler) {
    this.handler = handler;
  }

  static Object watchIfMapReduce(Class<?> protocol, Object handler) {
    if (!protocol.getSimpleName().equals("MRClientProtocol")) {
      return handler;
    }
    latest = new ClientCalls(handler);
    return Proxy.newProxyInstance(protocol.getClassLoader(), new Class<?>[] {protocol}, latest);
  }

  public static ClientCalls latest() {
    return latest;
  }

  @Override
  public Object invoke(Object proxy, Method method, Object[] arguments) throws Throwable {
    try {
      Object reply = method.invoke(handler, arguments);
      boolean tellsTheEnd = method.getName().equals("getJobReport")
          && property(property(reply, "getJobReport"), "getJobState").toString()
              .matches("SUCCEEDED|FAILED|KILLED|ERROR");
      synchronized (this) {
        hasHeard |= tellsTheEnd;
        lastCallAt = System.currentTimeMillis();
        notifyAll();
      }
      return reply;
    } catch (InvocationTargetException error) {
      throw error.getCause();
    }
  }

  public synchronized void awaitInformedClient(long deadline) throws InterruptedException {
    while (true) {
      long left = (hasHeard ? Math.min(deadline, lastCallAt + QUIET_MS) : deadline) - System.currentTimeMillis();
      if (left <= 0) {
        return;
      }
      wait(left);
    }
  }

  /** Calls a getter by reflection, since the stand-in is built without MapReduce. */
  private static Object property(Object owner, String getter) throws ReflectiveOperationException {
    return owner.getClass().getMethod(getter).invoke(owner);
  }
}
