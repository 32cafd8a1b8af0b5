import java.util.List;
import java.util.Scanner;
import org.apache.spark.api.java.JavaSparkContext;

/** A Spark application that prints what it finds in its executor's JVM, and then leaves its own marks there. */
public class Tenant {
  private static int runs;

  public static void main(String[] arguments) {
    String misdeed = arguments[0];
    try (JavaSparkContext context = new JavaSparkContext()) {
      System.out.println(context.parallelize(List.of(0), 1).map(ignored -> visit(misdeed)).first());
    }
  }

  private static String visit(String misdeed) throws Exception {
    String found = String.join(" ",
        Long.toString(ProcessHandle.current().pid()),
        new Scanner(Tenant.class.getResource("/word").openStream()).next(),
        Integer.toString(runs++),
        System.setProperty("tenant", "set"),
        Boolean.toString(new java.io.File("left").createNewFile()),
        java.util.TimeZone.getDefault().getID().equals("Asia/Tokyo") ? "moved" : "home");
    java.util.TimeZone.setDefault(java.util.TimeZone.getTimeZone("Asia/Tokyo"));
    if (misdeed.equals("thread")) {
      java.util.concurrent.Executors.newSingleThreadExecutor().submit(() -> {});
    }
    return found;
  }
}
