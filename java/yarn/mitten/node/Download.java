package mitten.node;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.File;
import java.io.IOException;
import java.io.InputStream;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.attribute.PosixFilePermissions;
import java.util.Locale;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.FileUtil;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.util.RunJar;

/**
 * Fetches and unpacks one of a container's files, to the same effect as YARN's `FSDownload`. That starts a process to
 * set the mode of each file, which takes longer than a short task.
 */
final class Download {
  private Download() {}

  /** Puts one file or folder into `folder`, under the name of its source. */
  static Void into(File folder, JsonNode file, Configuration conf) throws IOException {
    Path source = new Path(URI.create(file.path("url").asText()));
    FileSystem system = source.getFileSystem(conf);
    FileStatus status = system.getFileStatus(source);
    if (status.getModificationTime() != file.path("timestamp").asLong()) {
      throw new IOException("Resource " + source + " changed on src filesystem - expected: " + file.path("timestamp")
          + ", was: " + status.getModificationTime());
    }
    File target = new File(Files.createDirectories(folder.toPath()).toFile(), source.getName());
    String name = source.getName().toLowerCase(Locale.ROOT);
    String type = status.isDirectory() ? "FILE" : file.path("type").asText();
    boolean isZip = name.endsWith(".jar") || name.endsWith(".zip");
    if (type.equals("FILE") || !isZip && !name.matches(".*\\.(tar\\.gz|tgz|tar)")) {
      copy(system, status, target);
    } else if (type.equals("PATTERN") && name.endsWith(".jar")) {
      File jar = new File(Files.createDirectory(target.toPath()).toFile(), source.getName());
      copy(system, status, jar);
      RunJar.unJar(jar, target, Pattern.compile(file.path("pattern").asText(".*")));
    } else {
      File archive = new File(folder, "packed-" + name);
      copy(system, status, archive);
      if (isZip) {
        FileUtil.unZip(archive, target);
      } else {
        FileUtil.unTar(archive, target);
      }
      Files.delete(archive.toPath());
    }
    try (Stream<java.nio.file.Path> paths = Files.walk(folder.toPath())) {
      for (java.nio.file.Path path : (Iterable<java.nio.file.Path>) paths::iterator) {
        if (!Files.isSymbolicLink(path)) {
          String mode = Files.isDirectory(path) ? "rwx------" : "r-x------";
          Files.setPosixFilePermissions(path, PosixFilePermissions.fromString(mode));
        }
      }
    }
    return null;
  }

  /** What a container's link leads to, in a folder that {@link #into} has filled. */
  static File target(File folder) throws IOException {
    File[] files = folder.listFiles();
    if (files == null || files.length != 1) {
      throw new IOException(folder + " has been changed");
    }
    return files[0];
  }

  private static void copy(FileSystem system, FileStatus source, File target) throws IOException {
    if (source.isDirectory()) {
      Files.createDirectory(target.toPath());
      for (FileStatus child : system.listStatus(source.getPath())) {
        copy(system, child, new File(target, child.getPath().getName()));
      }
    } else {
      try (InputStream input = system.open(source.getPath())) {
        Files.copy(input, target.toPath());
      }
    }
  }
}
