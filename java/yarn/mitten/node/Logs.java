package mitten.node;

import java.io.File;
import java.io.FileDescriptor;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.io.RandomAccessFile;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import java.util.Timer;
import java.util.TimerTask;

/** Copies what a container writes in its log folder to the task's output, where the pool's logs and page show it. */
final class Logs extends TimerTask {
  private static final long INTERVAL_MS = 250;
  private static final Timer TIMER = new Timer("mitten-logs", true);
  private static final OutputStream OUT = new FileOutputStream(FileDescriptor.out);
  private static final OutputStream ERR = new FileOutputStream(FileDescriptor.err);
  private static volatile Logs latest;

  private final File folder;
  private final Map<String, Long> copied = new HashMap<>();
  private String heading = "";

  Logs(File folder) {
    this.folder = folder;
    latest = this;
    TIMER.schedule(this, INTERVAL_MS, INTERVAL_MS);
  }

  static void flushAtExit() {
    if (latest != null) {
      latest.close();
    }
  }

  void close() {
    cancel();
    run();
  }

  /** The file `stderr` comes last, so that the end of the task's output has a crash's last words. */
  @Override
  public synchronized void run() {
    String[] names = folder.list();
    Arrays.stream(names == null ? new String[0] : names)
        .sorted((one, other) -> (one.endsWith("stderr") + one).compareTo(other.endsWith("stderr") + other))
        .forEach(this::copy);
  }

  private void copy(String name) {
    File file = new File(folder, name);
    long offset = copied.getOrDefault(name, 0L);
    if (!file.isFile() || file.length() == offset) {
      return;
    }
    try (RandomAccessFile input = new RandomAccessFile(file, "r")) {
      OutputStream stream = name.endsWith("stdout") ? OUT : ERR;
      if (stream == ERR && !name.equals(heading)) {
        heading = name;
        ERR.write(("==> " + name + " <==\n").getBytes(StandardCharsets.UTF_8));
      }
      // A file that has become shorter has been rolled over.
      input.seek(input.length() < offset ? 0 : offset);
      byte[] buffer = new byte[1 << 16];
      for (int length; (length = input.read(buffer)) > 0; ) {
        stream.write(buffer, 0, length);
      }
      copied.put(name, input.getFilePointer());
    } catch (IOException error) {
      System.err.println("mitten: the log " + name + " cannot be read: " + error);
      copied.put(name, file.length());
    }
  }
}
