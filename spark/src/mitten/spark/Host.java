package mitten.spark;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.BufferedReader;
import java.io.FileDescriptor;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.OutputStream;
import java.nio.charset.StandardCharsets;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;

/**
 * A JVM that is an executor of one application after another. It reads a line for each on standard input, and
 * answers there with an exit code. It exits instead when it is not fit for another.
 */
public final class Host {
  private static final BlockingQueue<Tenancy> TENANCIES = new LinkedBlockingQueue<>();

  private Host() {}

  /** The arguments are the executor's cores, and Spark's version, which only keeps builds apart. */
  public static void main(String[] arguments) throws IOException, InterruptedException {
    Thread listener = new Thread(() -> listen(Integer.parseInt(arguments[0])), "mitten-orders");
    listener.setDaemon(true);
    listener.start();
    OutputStream answers = new FileOutputStream(FileDescriptor.in);
    Hygiene hygiene = new Hygiene();
    for (int uses = 1; ; uses++) {
      Tenancy tenancy = TENANCIES.take();
      System.err.println("mitten: this is application " + uses + " of the JVM " + Hygiene.processId());
      int code = tenancy.run();
      String flaw = tenancy.flaw();
      if (flaw == null) {
        flaw = hygiene.restore(tenancy.user());
      }
      if (flaw != null || uses >= tenancy.maxUses()) {
        System.err.println("mitten: the JVM is retired, since " + (flaw != null ? flaw : "it has had its uses"));
        Runtime.getRuntime().halt(code);
      }
      answers.write((code + "\n").getBytes(StandardCharsets.UTF_8));
    }
  }

  private static void listen(int cores) {
    Tenancy latest = null;
    try (BufferedReader orders = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8))) {
      for (String line; (line = orders.readLine()) != null; ) {
        JsonNode order = Pool.JSON.readTree(line);
        if (!order.has("stop")) {
          latest = new Tenancy(order, cores);
          TENANCIES.add(latest);
        } else if (latest != null) {
          latest.evict();
        }
      }
    } catch (IOException error) {
      error.printStackTrace();
    }
    Runtime.getRuntime().halt(1);
  }
}
