package mitten.boot;

import java.io.File;
import java.io.IOException;
import java.net.URL;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/** Reads a class path as the `java` command does. */
public final class ClassPath {
  private ClassPath() {}

  /** Links are followed, since those in a container's folder are gone when the next one runs. */
  public static List<URL> urls(String... entries) throws IOException {
    List<URL> urls = new ArrayList<>();
    for (String entry : entries) {
      File file = new File(entry).getAbsoluteFile();
      File[] files = !file.getName().equals("*") ? new File[] {file}
          : file.getParentFile().listFiles((folder, name) -> name.endsWith(".jar") || name.endsWith(".JAR"));
      if (files != null) {
        Arrays.sort(files);
        for (File found : files) {
          if (found.exists()) {
            urls.add(found.getCanonicalFile().toURI().toURL());
          }
        }
      }
    }
    return urls;
  }
}
