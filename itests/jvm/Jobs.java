import java.io.*;
import java.net.URI;
import java.nio.file.Files;
import java.util.*;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.*;
import org.apache.hadoop.mapreduce.*;
import org.apache.hadoop.mapreduce.lib.input.*;
import org.apache.hadoop.mapreduce.lib.map.TokenCounterMapper;
import org.apache.hadoop.mapreduce.lib.output.FileOutputFormat;
import org.apache.hadoop.mapreduce.lib.partition.TotalOrderPartitioner;
import org.apache.hadoop.mapreduce.lib.reduce.IntSumReducer;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.util.GenericOptionsParser;

/**
 * Ordinary MapReduce jobs, which know nothing of Mitten. Usage: Jobs [GENERIC OPTIONS] FOLDER KIND...
 *
 * <p>The jobs run one after another, each with its output in FOLDER/N. For each it prints a line: whether it succeeded,
 * its seconds, its id, and its counters of records. A kind may end in `@USER`, to run as that user.
 */
public final class Jobs {
  /** Two jars differ in this resource, and in the class `Brand`. */
  static String resource() throws IOException {
    try (InputStream input = Thread.currentThread().getContextClassLoader().getResourceAsStream("brand.txt")) {
      return new String(input.readAllBytes()).trim();
    }
  }

  /** Writes what it can see of its JVM, and then leaves all the traces that it can. */
  public static final class Probe extends Mapper<Object, Text, Text, Text> {
    private static int uses;

    @Override
    public void run(Context context) throws IOException, InterruptedException {
      Map<String, Object> seen = new TreeMap<>();
      try {
        seen.put("brand", Class.forName("Brand").getField("NAME").get(null) + " " + resource());
      } catch (ReflectiveOperationException error) {
        throw new IOException(error);
      }
      seen.put("uses", ++uses);
      seen.put("setting", context.getConfiguration().get("probe.setting"));
      seen.put("property", System.setProperty("probe.left", "yes"));
      seen.put("file", !new File("left").createNewFile());
      seen.put("secrets", UserGroupInformation.getCurrentUser().getCredentials().getAllSecretKeys().stream()
          .map(Text::toString).filter(name -> name.startsWith("probe")).toList());
      seen.put("user", UserGroupInformation.getCurrentUser().getShortUserName());
      seen.put("variable", System.getenv("PROBE"));
      seen.put("pid", ProcessHandle.current().pid());
      for (Map.Entry<String, Object> each : seen.entrySet()) {
        context.write(new Text(each.getKey()), new Text(String.valueOf(each.getValue())));
      }
    }
  }

  /** Looks words up in a file and an archive of the distributed cache, and counts them. */
  public static final class Join extends Mapper<Object, Text, Text, IntWritable> {
    @Override
    public void map(Object key, Text line, Context context) throws IOException, InterruptedException {
      String known =
          Files.readString(new File("known").toPath()) + Files.readString(new File("packed/more.txt").toPath());
      for (String word : line.toString().split(" ")) {
        context.getCounter("words", known.contains(word) ? "known" : "unknown").increment(1);
        context.write(new Text(known.contains(word) ? word : "?"), new IntWritable(1));
      }
    }
  }

  public static final class Mishap extends Mapper<Object, Text, Text, Text> {
    @Override
    public void run(Context context) throws IOException, InterruptedException {
      String kind = context.getConfiguration().get("mishap");
      System.out.println("pid " + ProcessHandle.current().pid());
      List<long[]> hoard = new ArrayList<>();
      switch (kind) {
        case "throw" -> throw new IllegalStateException("a bad record");
        case "exit" -> System.exit(7);
        case "hang" -> Thread.sleep(Long.MAX_VALUE);
        case "gate" -> {
          for (File gate = new File(context.getConfiguration().get("gate")); !gate.exists(); Thread.sleep(20)) {
            context.progress();
          }
          context.write(new Text("passed"), new Text("the gate"));
        }
        default -> {
          while (true) {
            hoard.add(new long[1 << 24]);
          }
        }
      }
    }
  }

  public static void main(String[] words) throws Exception {
    Configuration conf = new Configuration();
    String[] rest = new GenericOptionsParser(conf, words).getRemainingArgs();
    Path folder = new Path(rest[0]);
    prepare(FileSystem.get(conf), folder);
    for (int index = 1; index < rest.length; index++) {
      String[] kind = rest[index].split("@");
      Path output = new Path(folder, Integer.toString(index));
      UserGroupInformation login = UserGroupInformation.getLoginUser();
      (kind.length > 1 ? UserGroupInformation.createRemoteUser(kind[1]) : login).doAs(
          (java.security.PrivilegedExceptionAction<Void>) () ->
              run(job(new Configuration(conf), kind[0], folder), output));
    }
  }

  private static Void run(Job job, Path output) throws Exception {
    FileOutputFormat.setOutputPath(job, output);
    long start = System.nanoTime();
    job.submit();
    // Not waitForCompletion: on YARN it polls every 5 s, which would be charged to YARN.
    while (!job.isComplete()) {
      Thread.sleep(10);
    }
    double seconds = (System.nanoTime() - start) / 1e9;
    StringBuilder counters = new StringBuilder();
    for (CounterGroup group : job.getCounters()) {
      for (Counter counter : group) {
        if (group.getName().equals("words")
            || counter.getName().matches(".*PUT_RECORDS|.*_GROUPS|HDFS_BYTES_WRITTEN")) {
          counters.append(" " + counter.getName() + "=" + counter.getValue());
        }
      }
    }
    System.out.printf("%s %.3f %s%s%n", job.isSuccessful(), seconds, job.getJobID(), counters);
    TaskCompletionEvent[] events = job.isSuccessful() ? new TaskCompletionEvent[0] : job.getTaskCompletionEvents(0, 10);
    for (TaskCompletionEvent event : events) {
      System.err.println(String.join("\n", job.getTaskDiagnostics(event.getTaskAttemptId())));
    }
    return null;
  }

  private static Job job(Configuration conf, String kind, Path folder) throws Exception {
    Job job = Job.getInstance(conf, kind);
    job.setJarByClass(Jobs.class);
    job.setOutputKeyClass(Text.class);
    job.setOutputValueClass(kind.matches("count|join") ? IntWritable.class : Text.class);
    job.setNumReduceTasks(kind.matches("count|join|sort") ? 2 : kind.equals("gate") ? 1 : 0);
    FileInputFormat.addInputPath(job, new Path(folder, kind.matches("count|sort") ? "in" : "in/0"));
    switch (kind) {
      case "count" -> {
        job.setMapperClass(TokenCounterMapper.class);
        job.setCombinerClass(IntSumReducer.class);
        job.setReducerClass(IntSumReducer.class);
      }
      case "sort" -> {
        job.setInputFormatClass(KeyValueTextInputFormat.class);
        job.setPartitionerClass(TotalOrderPartitioner.class);
        TotalOrderPartitioner.setPartitionFile(job.getConfiguration(), new Path(folder, "cuts"));
      }
      case "join" -> {
        job.setMapperClass(Join.class);
        job.setReducerClass(IntSumReducer.class);
        job.addCacheFile(new URI(new Path(folder, "known.txt") + "#known"));
        job.addCacheArchive(new URI(new Path(folder, "more.zip") + "#packed"));
      }
      case "probe" -> {
        job.setMapperClass(Probe.class);
        job.getCredentials().addSecretKey(new Text("probe-" + conf.get("probe.setting")), new byte[1]);
      }
      case "tiny" -> job.setOutputKeyClass(LongWritable.class);
      default -> {
        job.setMapperClass(Mishap.class);
        job.getConfiguration().set("mishap", kind);
        if (kind.equals("hang")) {
          job.getConfiguration().setInt("mapreduce.task.timeout", 4000);
          job.getConfiguration().setInt("mapreduce.task.timeout.check-interval-ms", 200);
        }
        job.setMaxMapAttempts(kind.equals("gate") ? 4 : 1);
      }
    }
    return job;
  }

  private static void prepare(FileSystem fs, Path folder) throws IOException {
    FileSystem.mkdirs(fs, folder, new org.apache.hadoop.fs.permission.FsPermission("777"));
    Random random = new Random(1);
    for (int file = 0; file < 2; file++) {
      try (PrintStream text = new PrintStream(fs.create(new Path(folder, "in/" + file)))) {
        for (int line = 0; line < (file == 0 ? 20 : 20_000); line++) {
          text.println("w" + random.nextInt(30) + " w" + random.nextInt(1000) + " w" + line);
        }
      }
    }
    try (PrintStream known = new PrintStream(fs.create(new Path(folder, "known.txt")));
        java.util.zip.ZipOutputStream zip = new java.util.zip.ZipOutputStream(fs.create(new Path(folder, "more.zip")));
        SequenceFile.Writer cuts = SequenceFile.createWriter(fs.getConf(),
            SequenceFile.Writer.file(new Path(folder, "cuts")),
            SequenceFile.Writer.keyClass(Text.class), SequenceFile.Writer.valueClass(NullWritable.class))) {
      known.print("w1 w2 w3");
      zip.putNextEntry(new java.util.zip.ZipEntry("more.txt"));
      zip.write("w10 w11".getBytes());
      cuts.append(new Text("w2"), NullWritable.get());
    }
  }
}
