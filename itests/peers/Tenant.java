import java.io.File;
import java.util.List;
import java.util.Scanner;
import java.util.TimeZone;
import java.util.concurrent.Executors;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.internal.config.ConfigBuilder;

/**
 * A Spark application that prints what it finds in its driver's JVM and in its executor's, and then leaves its own
 * marks there. Its argument says what else it does.
 */
public class Tenant {
  private static int runs;

  public static void main(String[] arguments) throws Exception {
    String deed = arguments[0];
    JavaSparkContext context = new JavaSparkContext();
    System.out.println(visit(deed));
    System.out.println(context.parallelize(List.of(0), 1).map(ignored -> visit(deed)).first());
    Runtime.getRuntime().addShutdownHook(new Thread(() -> System.out.println("hook")));
    try {
      switch (deed) {
        case "exit" -> System.exit(7);
        case "throw" -> throw new IllegalStateException("out of luck");
        default -> context.stop();
      }
    } finally {
      System.out.println("finally");
    }
  }

  private static String visit(String deed) throws Exception {
    String found = String.join(" ",
        Long.toString(ProcessHandle.current().pid()),
        new Scanner(Tenant.class.getResource("/word").openStream()).next(),
        Integer.toString(runs++),
        System.setProperty("tenant", "set"),
        Boolean.toString(new File("left").createNewFile()),
        TimeZone.getDefault().getID().equals("Asia/Tokyo") ? "moved" : "home");
    TimeZone.setDefault(TimeZone.getTimeZone("Asia/Tokyo"));
    if (deed.equals("thread")) {
      Executors.newSingleThreadExecutor(work -> {
        Thread thread = new Thread(work);
        thread.setDaemon(true);
        return thread;
      }).submit(() -> {});
    } else if (deed.equals("setting")) {
      // As Delta Lake does. Spark refuses a second entry of the same name.
      new ConfigBuilder("spark.tenant").stringConf().createWithDefault("");
    }
    return found;
  }
}
