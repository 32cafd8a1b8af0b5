package mitten.node;

import java.io.File;
import java.io.IOException;
import java.net.URI;
import java.net.URL;
import java.net.URLClassLoader;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.zip.ZipException;
import java.util.zip.ZipFile;
import mitten.boot.Loader;

/** Loads a MapReduce job's own classes, so that they and their static state go with the container. */
final class OwnLoader extends URLClassLoader {
  static {
    registerAsParallelCapable();
  }

  private final Loader system;
  private final boolean isMerged;
  private volatile boolean wantsNativeCode;

  /**
   * A class that is in one of Hadoop's own packages may use what is private to that package, which takes the same
   * loader. The jars of such a job go on the system's class path.
   */
  OwnLoader(List<URL> path, Loader system) throws IOException {
    super(path.toArray(new URL[0]), system);
    this.system = system;
    boolean sharesAPackage = false;
    for (URL url : path) {
      sharesAPackage |= reachesIntoHadoop(new File(URI.create(url.toString())));
    }
    isMerged = sharesAPackage;
    if (isMerged) {
      path.forEach(system::addURL);
    }
  }

  ClassLoader loader() {
    return isMerged || getURLs().length == 0 ? system : this;
  }

  /** Why the JVM is unfit for another container, or null. */
  String flaw() {
    if (isMerged) {
      return "the job has classes in Hadoop's own packages";
    }
    return wantsNativeCode ? "the job has loaded a native library, which only one class loader may have" : null;
  }

  @Override
  protected String findLibrary(String name) {
    wantsNativeCode = true;
    return null;
  }

  /** A copy of a class that the system has is never loaded, and so does not count. */
  private boolean reachesIntoHadoop(File jar) throws IOException {
    if (!jar.isFile()) {
      return false;
    }
    Set<String> packages = new HashSet<>();
    try (ZipFile zip = new ZipFile(jar)) {
      zip.stream()
          .map(entry -> entry.getName())
          .filter(name -> name.matches("org/apache/hadoop/(mapred|mapreduce|io|fs|conf|util|security|hdfs)/.*\\.class"))
          .filter(name -> system.findResource(name) == null)
          .forEach(name -> packages.add(name.substring(0, name.lastIndexOf('/') + 1)));
    } catch (ZipException notAJar) {
      return false;
    }
    return packages.stream().anyMatch(name -> system.findResource(name) != null);
  }
}
