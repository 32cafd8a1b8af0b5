package mitten.boot;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.lang.instrument.ClassFileTransformer;
import java.lang.instrument.Instrumentation;
import java.security.ProtectionDomain;
import java.util.jar.JarFile;

/** Leads the YARN clients of any JVM that a container starts to the pool, whatever its class path and site files. */
public final class Agent implements ClassFileTransformer {
  private Agent() {}

  /** The argument is the path of the stand-in's jar. */
  public static void premain(String jar, Instrumentation instrumentation) throws IOException {
    instrumentation.appendToSystemClassLoaderSearch(new JarFile(jar));
    instrumentation.addTransformer(new Agent());
  }

  /** Hadoop calls this where it would load the class that `yarn.ipc.rpc.class` names. */
  public static Class<?> rpcClass(String configured) throws ClassNotFoundException {
    return Class.forName("mitten.yarn.PoolRpc", true, ClassLoader.getSystemClassLoader());
  }

  @Override
  public byte[] transform(ClassLoader loader, String name, Class<?> old, ProtectionDomain domain, byte[] bytes) {
    try {
      return Patches.FRESH.containsKey(name) ? Patches.apply(bytes, Patches.FRESH.get(name)) : null;
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }
}
