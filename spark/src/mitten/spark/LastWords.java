package mitten.spark;

import java.io.FilterOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.io.PrintStream;
import java.lang.reflect.Field;
import java.nio.charset.StandardCharsets;
import mitten.host.Hygiene;

/**
 * The end of what a driver has printed. It covers both streams, since Spark puts Python's errors on standard output.
 */
final class LastWords {
  /** With the host's own lines, this fits the 2 KiB that a failed task keeps. */
  private static final int MAX_BYTES = 1_600;
  private static final long RELAY_TIMEOUT_MS = 1_000;

  private final byte[] ring = new byte[MAX_BYTES];
  private long length;

  /** The stream stays the same object, so loggers that have it already are heard too. */
  void listenTo(PrintStream stream) throws ReflectiveOperationException {
    Field below = Hygiene.field(FilterOutputStream.class, "out");
    below.set(stream, new FilterOutputStream((OutputStream) below.get(stream)) {
      @Override
      public void write(int value) throws IOException {
        write(new byte[] {(byte) value}, 0, 1);
      }

      @Override
      public void write(byte[] bytes, int offset, int count) throws IOException {
        hear(bytes, offset, count);
        out.write(bytes, offset, count);
      }
    });
  }

  private synchronized void hear(byte[] bytes, int offset, int count) {
    for (int index = Math.max(0, count - MAX_BYTES); index < count; index++) {
      ring[(int) (length++ % MAX_BYTES)] = bytes[offset + index];
    }
  }

  synchronized void forget() {
    length = 0;
  }

  /** Returns the text from the first start of a line in it, or all of it if there is none. */
  synchronized String text() {
    byte[] bytes = new byte[(int) Math.min(length, MAX_BYTES)];
    for (int index = 0; index < bytes.length; index++) {
      bytes[index] = ring[(int) ((length - bytes.length + index) % MAX_BYTES)];
    }
    String text = new String(bytes, StandardCharsets.UTF_8).trim();
    return length > MAX_BYTES ? text.substring(text.indexOf('\n') + 1) : text;
  }

  /** Waits for the thread that copies Python's output. Spark itself goes on as soon as Python has ended. */
  static void awaitPython() {
    for (Thread thread : Thread.getAllStackTraces().keySet()) {
      try {
        if (thread.getName().equals("redirect output")) {
          thread.join(RELAY_TIMEOUT_MS);
        }
      } catch (InterruptedException interruption) {
        Thread.currentThread().interrupt();
      }
    }
  }
}
