package mitten.yarn;

import com.fasterxml.jackson.databind.node.ArrayNode;
import java.io.IOException;
import java.net.URI;
import java.net.URISyntaxException;
import java.security.PrivilegedExceptionAction;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.ConcurrentHashMap;
import mitten.pool.Pool;
import org.apache.commons.codec.digest.DigestUtils;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileChecksum;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.yarn.api.records.LocalResource;
import org.apache.hadoop.yarn.api.records.LocalResourceVisibility;

/** A container's local resources, each with its key in a worker's cache. */
final class LocalFiles {
  private static final int MAX_REMEMBERED = 10_000;
  /** The checksums that are known already, by user, URL and time stamp. */
  private static final Map<String, String> CONTENTS = new ConcurrentHashMap<>();

  private LocalFiles() {}

  /**
   * A file that stays on a JVM's class path is known by its contents, since Hive copies its jars anew for each session.
   * Any other is known by its URL and time stamp, as on YARN. `java` is null for a command that runs fresh.
   */
  static ArrayNode describe(Map<String, LocalResource> resources, JavaCommand java, String user, byte[] tokens,
      Configuration conf) throws IOException {
    ArrayNode files = Pool.JSON.createArrayNode();
    UserGroupInformation reader = Launch.actingAs(user, tokens);
    try {
      for (Map.Entry<String, LocalResource> entry : new TreeMap<>(resources).entrySet()) {
        String name = entry.getKey();
        LocalResource resource = entry.getValue();
        if (name.isEmpty() || name.startsWith("/") || ("/" + name + "/").contains("/../")) {
          throw new IOException("the name of a local resource must lead into the container's folder: " + name);
        }
        URI whole = resource.getResource().toPath().toUri();
        Path path = new Path(whole.getScheme(), whole.getAuthority(), whole.getPath());
        String source = user + " " + path + " " + resource.getTimestamp();
        boolean stays = java != null && java.keeps(name);
        String known = stays ? user + " " + path.getName() + " " + contents(source, path, reader, conf) : source;
        String key = DigestUtils.sha256Hex(known + " " + resource.getType() + " " + resource.getPattern());
        files.addObject().put("name", name).put("url", path.toUri().toString()).put("key", key)
            .put("identity", DigestUtils.sha256Hex(key + name))
            .put("timestamp", resource.getTimestamp())
            .put("type", resource.getType().name())
            .put("pattern", resource.getPattern())
            .put("is_on_class_path", stays)
            .put("outlives_job", stays || resource.getVisibility() != LocalResourceVisibility.APPLICATION);
      }
      return files;
    } catch (URISyntaxException | InterruptedException error) {
      throw new IOException(error);
    } finally {
      FileSystem.closeAllForUGI(reader);
    }
  }

  /**
   * Returns the file system's own checksum, which needs no reading. Where there is none, the file's source stands for
   * its contents.
   */
  private static String contents(String source, Path path, UserGroupInformation reader, Configuration conf)
      throws IOException, InterruptedException {
    String known = CONTENTS.get(source);
    if (known == null) {
      FileChecksum checksum = reader.doAs((PrivilegedExceptionAction<FileChecksum>) () -> {
        FileSystem system = path.getFileSystem(conf);
        return system.getFileStatus(path).isFile() ? system.getFileChecksum(path) : null;
      });
      known = checksum == null ? source : checksum.getAlgorithmName() + DigestUtils.sha256Hex(checksum.getBytes());
      if (CONTENTS.size() >= MAX_REMEMBERED) {
        CONTENTS.clear();
      }
      CONTENTS.put(source, known);
    }
    return known;
  }
}
