package mitten.node;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.Closeable;
import java.io.File;
import java.io.IOException;
import java.nio.channels.FileChannel;
import java.nio.channels.FileLock;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.nio.file.StandardOpenOption;
import java.security.PrivilegedExceptionAction;
import java.util.Arrays;
import java.util.Comparator;
import java.util.HashMap;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.FileUtil;
import org.apache.hadoop.security.UserGroupInformation;

/**
 * Containers' files on one worker, which all of its JVMs share. A file that is for one application is kept in that
 * job's folder. The others are kept until the cache is over its bound.
 *
 * <p>An entry is a folder that has `content` once it is whole. Whoever uses one holds a shared lock on the first byte
 * of its `lock`, and whoever fills it, an exclusive one on the second.
 */
final class Cache {
  private static final long MAX_BYTES = 10L << 30;

  private final Configuration conf;
  private final File folder;
  /** The entries that are on this JVM's class path, by key. They are in use for as long as it lives. */
  private final Map<String, FileChannel> lastingPins = new HashMap<>();

  Cache(Configuration conf, File folder) {
    this.conf = conf;
    this.folder = folder;
  }

  /** Links the files into the present folder. They stay until the result is closed. */
  Closeable link(JsonNode files, UserGroupInformation user, File jobFolder) throws IOException, InterruptedException {
    Map<String, FileChannel> pins = new HashMap<>();
    Closeable release = () -> {
      for (FileChannel pin : pins.values()) {
        pin.close();
      }
    };
    try {
      for (JsonNode file : files) {
        String key = file.path("key").asText();
        File entry = new File(file.path("outlives_job").asBoolean() ? folder : new File(jobFolder, "filecache"), key);
        // Closing any descriptor of a file drops all of the process's locks on it, so each is opened once.
        if (!lastingPins.containsKey(key) && !pins.containsKey(key)) {
          FileChannel pin = pin(entry);
          (file.path("is_on_class_path").asBoolean() ? lastingPins : pins).put(key, pin);
          fill(entry, pin, file, user, pins);
        }
        Path link = Paths.get(file.path("name").asText()).toAbsolutePath();
        Files.createDirectories(link.getParent());
        Files.createSymbolicLink(link, Download.target(new File(entry, "content")).toPath());
      }
      return release;
    } catch (IOException | RuntimeException error) {
      release.close();
      throw new IOException("a file of the container could not be had: " + error.getMessage(), error);
    } finally {
      FileSystem.closeAllForUGI(user);
    }
  }

  private static FileChannel pin(File entry) throws IOException {
    while (true) {
      Path lock = Files.createDirectories(entry.toPath()).resolve("lock");
      FileChannel pin =
          FileChannel.open(lock, StandardOpenOption.CREATE, StandardOpenOption.READ, StandardOpenOption.WRITE);
      pin.lock(0, 1, true);
      // The entry may have been evicted while this thread waited for the lock.
      if (lock.toFile().setLastModified(System.currentTimeMillis())) {
        return pin;
      }
      pin.close();
    }
  }

  @SuppressWarnings("try")
  private void fill(File entry, FileChannel pin, JsonNode file, UserGroupInformation user,
      Map<String, FileChannel> pins) throws IOException, InterruptedException {
    File content = new File(entry, "content");
    try (FileLock alone = pin.lock(1, 1, false)) {
      if (content.exists()) {
        return;
      }
      File draft = new File(entry, "draft");
      FileUtil.fullyDelete(draft, true);
      user.doAs((PrivilegedExceptionAction<Void>) () -> Download.into(draft, file, conf));
      Files.move(draft.toPath(), content.toPath());
    }
    if (entry.getParentFile().equals(folder)) {
      evict(pins);
    }
  }

  /** Removes the entries that have been unused for longest. An entry that is in use stays, even above the bound. */
  private void evict(Map<String, FileChannel> pins) throws IOException {
    File[] entries = folder.listFiles();
    Map<File, Long> used = new HashMap<>();
    Arrays.stream(entries).forEach(entry -> used.put(entry, new File(entry, "lock").lastModified()));
    Arrays.sort(entries, Comparator.<File>comparingLong(used::get).reversed());
    long total = 0;
    for (File entry : entries) {
      total += FileUtil.getDU(entry);
      if (total > MAX_BYTES && !lastingPins.containsKey(entry.getName()) && !pins.containsKey(entry.getName())) {
        try (FileChannel lock = FileChannel.open(new File(entry, "lock").toPath(), StandardOpenOption.WRITE)) {
          if (lock.tryLock(0, 1, false) != null) {
            FileUtil.fullyDelete(new File(entry, "content"), true);
            FileUtil.fullyDelete(entry, true);
          }
        } catch (NoSuchFileException evictedByAnother) {
          continue;
        }
      }
    }
  }
}
