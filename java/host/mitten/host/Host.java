package mitten.host;

import java.io.BufferedReader;
import java.io.FileDescriptor;
import java.io.FileInputStream;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.io.OutputStream;
import java.lang.management.ManagementFactory;
import java.nio.charset.StandardCharsets;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;

/**
 * A JVM that a pool keeps warm for one task after another. It reads a line for each on standard input, and answers
 * there with an exit code. It exits instead when it is not fit for another.
 */
public final class Host {
  /** The exit code of a process that SIGTERM has ended. */
  public static final int EXIT_TERMINATED = 143;

  private static final String STOP = "{\"stop\":true}";

  /** What runs in the JVM. */
  public interface Engine {
    /** Reads a task's line, and does nothing that takes long. */
    Use take(String line) throws IOException;
  }

  /** One task's use of the JVM. */
  public interface Use {
    /** Returns the exit code. */
    int run() throws InterruptedException;

    /** The pool wants the task to end. It may be called at any time, from another thread, and must not wait. */
    void stop();

    /** Undoes what is particular to the engine. Returns why the JVM is unfit for another use, or null. */
    String reset() throws InterruptedException;

    int maxUses();

    /** Ends the JVM. */
    default void exit(int code) {
      Runtime.getRuntime().halt(code);
    }
  }

  private Host() {}

  /** Never returns. `socket` is what the process was given as its standard input. */
  public static void serve(FileDescriptor socket, Engine engine, Hygiene hygiene)
      throws IOException, InterruptedException {
    BlockingQueue<Use> uses = new LinkedBlockingQueue<>();
    Thread listener = new Thread(() -> listen(new FileInputStream(socket), engine, uses), "mitten-orders");
    listener.setDaemon(true);
    listener.start();
    OutputStream answers = new FileOutputStream(socket);
    for (int count = 1; ; count++) {
      Use use = uses.take();
      System.err.println("mitten: this is application " + count + " of the JVM " + processId());
      int code = use.run();
      hygiene.restore();
      String flaw = use.reset();
      if (flaw == null) {
        flaw = count >= use.maxUses() ? "it has had its uses" : hygiene.flaw();
      }
      if (flaw != null) {
        System.err.println("mitten: the JVM is retired, since " + flaw);
        use.exit(code);
      }
      answers.write((code + "\n").getBytes(StandardCharsets.UTF_8));
    }
  }

  public static String processId() {
    return ManagementFactory.getRuntimeMXBean().getName().split("@")[0];
  }

  private static void listen(InputStream input, Engine engine, BlockingQueue<Use> uses) {
    Use latest = null;
    try (BufferedReader orders = new BufferedReader(new InputStreamReader(input, StandardCharsets.UTF_8))) {
      for (String line; (line = orders.readLine()) != null; ) {
        if (!line.equals(STOP)) {
          latest = engine.take(line);
          uses.add(latest);
        } else if (latest != null) {
          latest.stop();
        }
      }
    } catch (IOException | RuntimeException | LinkageError error) {
      error.printStackTrace();
    }
    Runtime.getRuntime().halt(1);
  }
}
