package mitten.spark;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import scala.Tuple2;

/**
 * Converts between Scala's and Java's collections. Scala's own converters are in a different package in each of its
 * versions.
 */
final class Scala {
  private Scala() {}

  static <T> List<T> list(scala.collection.Iterable<T> items) {
    List<T> list = new ArrayList<>();
    items.foreach(list::add);
    return list;
  }

  @SuppressWarnings({"unchecked", "rawtypes"})
  static scala.collection.immutable.Map<String, String> immutable(Map<String, String> entries) {
    scala.collection.immutable.HashMap map = new scala.collection.immutable.HashMap();
    for (Map.Entry<String, String> entry : entries.entrySet()) {
      map = map.updated(entry.getKey(), entry.getValue());
    }
    return map;
  }

  static <V> Map<String, V> map(scala.collection.Iterable<Tuple2<String, V>> entries) {
    Map<String, V> map = new TreeMap<>();
    entries.foreach(entry -> map.put(entry._1(), entry._2()));
    return map;
  }
}
