package mitten.host;

import java.util.HashMap;
import java.util.Map;

/** Changes what `System.getenv` gives. Java reads the environment once, and has no way to change what it has read. */
public final class Variables {
  private final Map<String, String> first = new HashMap<>(System.getenv());

  /** Sets these variables on top of those that the JVM started with. Any that an earlier call has set are dropped. */
  @SuppressWarnings("unchecked")
  public void set(Map<String, String> variables) throws ReflectiveOperationException {
    Map<String, String> map = (Map<String, String>) Hygiene.field(System.getenv().getClass(), "m").get(System.getenv());
    map.keySet().retainAll(first.keySet());
    map.putAll(first);
    map.putAll(variables);
  }
}
