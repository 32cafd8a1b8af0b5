package mitten.yarn;

import java.util.regex.Pattern;

/** In a Pod, a JVM knows its host by the Pod's name, which no other Pod can look up, even where there is DNS. */
final class PodName {
  private PodName() {}

  /**
   * Replaces the Pod's name with its address, in text by which a program tells others where it is. Outside a Pod, and
   * for null, it changes nothing.
   */
  static String toAddress(String text) {
    String name = System.getenv("MITTEN_POD");
    String address = System.getenv("MITTEN_ADDRESS");
    if (text == null || name == null || address == null) {
      return text;
    }
    return text.replaceAll("(?<![\\w.-])" + Pattern.quote(name) + "(?![\\w.-])", address);
  }
}
