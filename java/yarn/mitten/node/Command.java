package mitten.node;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.util.Map;

/** What runs in a container, once its files are in place. */
interface Command {
  /** Returns the exit code. `variables` are those that differ from one container to the next. */
  int run(JsonNode launch, Map<String, String> variables) throws IOException, InterruptedException;

  /** Asks the command to end, as SIGTERM would. It does not wait. */
  void stop();

  /** Returns why the JVM is unfit for another container, or null. */
  default String reset() throws InterruptedException {
    return null;
  }

  default void beforeExit() throws InterruptedException {}
}
