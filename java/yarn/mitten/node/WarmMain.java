package mitten.node;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.File;
import java.io.IOException;
import java.net.URL;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import mitten.boot.Boot;
import mitten.boot.ClassPath;
import mitten.boot.Guest;
import mitten.boot.Loader;
import mitten.host.Host;
import mitten.host.Variables;
import mitten.pool.Pool;
import mitten.yarn.JavaCommand;

/** A main class that runs in this JVM, for one container after another. */
final class WarmMain {
  private final Loader system = (Loader) ClassLoader.getSystemClassLoader();
  private final Variables environment = new Variables();
  private final String name;
  /**
   * The part of the class path that stays for as long as the JVM. It is null until the first container has its files.
   */
  private List<URL> lastingPath;

  WarmMain(String name) {
    this.name = name;
  }

  Command next() {
    return new Run();
  }

  private final class Run implements Command {
    private OwnLoader own;
    private Guest guest;
    private boolean isStopped;
    private String flaw;

    @Override
    public int run(JsonNode launch, Map<String, String> variables) throws IOException, InterruptedException {
      String[] path = JavaCommand.split(name, System.getenv().getOrDefault("CLASSPATH", ""));
      if (lastingPath == null) {
        lastingPath = ClassPath.urls(path[0].split(":"));
        lastingPath.add(new File(Boot.YARN_JAR).toURI().toURL());
        lastingPath.forEach(system::addURL);
      }
      List<URL> ownPath = path[1].isEmpty() ? new ArrayList<>() : ClassPath.urls(path[1].split(":"));
      ownPath.removeAll(Arrays.asList(system.getURLs()));
      List<URL> all = new ArrayList<>(lastingPath);
      all.addAll(ownPath);
      System.setProperty("java.class.path", String.join(":", all.stream().map(URL::getPath).toArray(String[]::new)));
      own = new OwnLoader(ownPath, system);
      try {
        variables.put("JVM_PID", Host.processId());
        environment.set(variables);
        system.loadClass(name);
        synchronized (this) {
          if (isStopped) {
            return Host.EXIT_TERMINATED;
          }
          guest = (Guest) system.loadClass("mitten.warm.Tenant").getConstructor(String.class).newInstance(name);
        }
      } catch (ReflectiveOperationException | LinkageError error) {
        System.err.println("Error: Could not find or load main class " + name + "\nCaused by: " + error);
        flaw = "its main class could not be loaded";
        return 1;
      }
      return guest.run(own.loader(), Pool.JSON.convertValue(launch.path("arguments"), String[].class));
    }

    @Override
    public synchronized void stop() {
      isStopped = true;
      if (guest != null) {
        guest.stop();
      }
    }

    @Override
    public String reset() throws InterruptedException {
      if (flaw == null && own != null) {
        flaw = system.hasClassOfAContainer() ? "it has loaded a class from the container's folder" : own.flaw();
      }
      if (flaw == null && guest != null) {
        flaw = guest.reset();
      }
      try {
        if (flaw == null && own != null) {
          own.close();
        }
      } catch (IOException error) {
        flaw = "the container's jars could not be closed: " + error;
      }
      return flaw;
    }

    @Override
    public void beforeExit() throws InterruptedException {
      if (guest != null) {
        guest.awaitClients();
      }
    }
  }
}
