package mitten.spark;

/** Spark wants a new number for each executor: 1 is task 0's first attempt, and 10001 its second. */
final class ExecutorId {
  /** The most tasks that a job with a lease may have. */
  static final int MAX_TASKS = 10_000;

  private ExecutorId() {}

  static String of(int task, int attempt) {
    return Integer.toString((attempt - 1) * MAX_TASKS + task + 1);
  }

  static int task(String id) {
    return (Integer.parseInt(id) - 1) % MAX_TASKS;
  }

  static int attempt(String id) {
    return (Integer.parseInt(id) - 1) / MAX_TASKS + 1;
  }
}
