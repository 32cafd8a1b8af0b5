package mitten.boot;

/** One run of a container's main class. It is all that the node's copy of Hadoop knows of the container's. */
public interface Guest {
  /** Returns the exit code. `own` loads what is on the class path for this container alone. */
  int run(ClassLoader own, String[] arguments) throws InterruptedException;

  /** Asks the run to end, as SIGTERM would. It does not wait. */
  void stop();

  /** Returns why the JVM is unfit for another container, or null. */
  String reset() throws InterruptedException;

  /** Returns once the JVM may end without cutting a client off. */
  void awaitClients() throws InterruptedException;
}
