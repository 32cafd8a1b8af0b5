package mitten.boot;

import java.io.DataInputStream;
import java.io.File;
import java.io.IOException;
import java.net.JarURLConnection;
import java.net.URL;
import java.net.URLClassLoader;
import java.net.URLConnection;
import java.security.CodeSigner;
import java.security.CodeSource;

/** The system class loader of a warm JVM. It gets its class path late, and redirects some calls as it loads. */
public final class Loader extends URLClassLoader {
  static {
    registerAsParallelCapable();
  }

  private final String folder = new File("").getAbsoluteFile().toURI().toString();
  private volatile boolean hasClassOfAContainer;

  public Loader(ClassLoader parent) {
    super(new URL[0], parent);
  }

  @Override
  public void addURL(URL url) {
    super.addURL(url);
  }

  /** Whether this loader has defined a class from the container's folder, which the next container would get too. */
  public boolean hasClassOfAContainer() {
    return hasClassOfAContainer;
  }

  /** The JVM calls it for each `-javaagent`. */
  void appendToClassPathForInstrumentation(String jar) throws IOException {
    addURL(new File(jar).toURI().toURL());
  }

  @Override
  protected Class<?> findClass(String name) throws ClassNotFoundException {
    String path = name.replace('.', '/');
    URL url = Patches.WARM.containsKey(path) ? findResource(path + ".class") : null;
    if (url == null) {
      Class<?> found = super.findClass(name);
      if (found.getProtectionDomain().getCodeSource().getLocation().toString().equals(folder)) {
        hasClassOfAContainer = true;
      }
      return found;
    }
    try {
      URLConnection connection = url.openConnection();
      byte[] bytes = new byte[connection.getContentLength()];
      try (DataInputStream input = new DataInputStream(connection.getInputStream())) {
        input.readFully(bytes);
      }
      bytes = Patches.apply(bytes, Patches.WARM.get(path));
      URL source = connection instanceof JarURLConnection ? ((JarURLConnection) connection).getJarFileURL() : url;
      return defineClass(name, bytes, 0, bytes.length, new CodeSource(source, (CodeSigner[]) null));
    } catch (IOException error) {
      throw new ClassNotFoundException(name, error);
    }
  }
}
