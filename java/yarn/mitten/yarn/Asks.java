package mitten.yarn;

import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.Comparator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.Collectors;
import mitten.pool.Pool;
import org.apache.hadoop.yarn.api.records.ResourceRequest;

/**
 * The containers that an ApplicationMaster has asked for and not been given. YARN counts them by host, by rack and in
 * all, whereas the pool wants to know each room's hosts.
 */
final class Asks {
  /** The most rooms that are booked at once. Further ones are booked as these are granted. */
  private static final int MAX_BOOKED = 1000;
  private static final int MAX_HOSTS_OF_A_ROOM = 16;

  private final Map<List<Object>, Ask> asks = new LinkedHashMap<>();

  /** Requests that differ only in their places. */
  static final class Ask {
    /** The request for any place. It is null until that has come. */
    ResourceRequest whole;
    private int count;
    private final Map<String, Integer> hosts = new TreeMap<>();
    private final Map<String, Integer> racks = new TreeMap<>();

    private boolean isStrict() {
      return !whole.getRelaxLocality();
    }

    /** Returns the name of the kind of room that these requests get. */
    String stage() {
      ObjectNode size = Sizes.describe(whole.getCapability(), Pool.JSON.createObjectNode());
      StringBuilder name = new StringBuilder(size.path("memory_mb") + "mb-" + size.path("vcores") + "vcores");
      size.path("resources").fields()
          .forEachRemaining(each -> name.append("-" + each.getValue() + each.getKey().replaceAll("\\W", "_")));
      return name + (isStrict() ? "-strict" + Integer.toHexString(racks.keySet().hashCode()) : "");
    }

    /** Adds rooms to the list. Each host is named for the same share of the rooms as it has of the requests. */
    private void addRooms(int rooms, ArrayNode list, Collection<String> otherwise) {
      List<ArrayNode> added = new ArrayList<>();
      while (added.size() < rooms) {
        added.add(list.addArray());
      }
      int next = 0;
      for (Map.Entry<String, Integer> host : hosts.entrySet()) {
        long share = isStrict() ? rooms : Math.min(rooms, ((long) host.getValue() * rooms + count - 1) / count);
        for (; share > 0; share--, next++) {
          if (isStrict() || added.get(next % rooms).size() < MAX_HOSTS_OF_A_ROOM) {
            added.get(next % rooms).add(host.getKey());
          }
        }
      }
      added.stream().filter(room -> room.size() == 0 && !isStrict())
          .forEach(room -> otherwise.stream().limit(MAX_HOSTS_OF_A_ROOM).forEach(room::add));
    }
  }

  void update(List<ResourceRequest> requests) {
    for (ResourceRequest request : requests) {
      String size = Sizes.describe(request.getCapability(), Pool.JSON.createObjectNode()).toString();
      List<Object> key = Arrays.asList(request.getPriority().getPriority(), request.getAllocationRequestId(), size);
      Ask ask = asks.computeIfAbsent(key, any -> new Ask());
      String name = request.getResourceName();
      // The pool has the names of hosts in lower case.
      String place = name.startsWith("/") ? name : name.toLowerCase(Locale.ROOT);
      if (place.equals(ResourceRequest.ANY)) {
        ask.whole = ResourceRequest.clone(request);
        ask.count = request.getNumContainers();
      } else if (request.getNumContainers() > 0 && request.getRelaxLocality()) {
        (place.startsWith("/") ? ask.racks : ask.hosts).put(place, request.getNumContainers());
      } else {
        (place.startsWith("/") ? ask.racks : ask.hosts).remove(place);
      }
    }
    asks.values().removeIf(ask -> ask.count <= 0 && ask.hosts.isEmpty() && ask.racks.isEmpty());
  }

  void clear() {
    asks.clear();
  }

  /** Returns the asks that are still unmet, the most urgent first. */
  private List<Ask> open() {
    return asks.values().stream().filter(ask -> ask.count > 0)
        .sorted(Comparator.comparingInt(ask -> ask.whole.getPriority().getPriority())).collect(Collectors.toList());
  }

  /**
   * Gives a room to the most urgent ask that it suits, and among those to one that names its host. Returns null if it
   * suits none.
   */
  Ask take(String stage, String host) {
    Ask chosen = open().stream()
        .filter(ask -> ask.stage().equals(stage))
        .filter(ask -> !ask.isStrict() || !ask.racks.isEmpty() || ask.hosts.containsKey(host))
        .min(Comparator.<Ask>comparingInt(ask -> ask.whole.getPriority().getPriority())
            .thenComparing(ask -> !ask.hosts.containsKey(host)))
        .orElse(null);
    if (chosen != null) {
      chosen.count--;
      chosen.hosts.computeIfPresent(host, (name, count) -> count > 1 ? count - 1 : null);
    }
    return chosen;
  }

  /**
   * The `wanted` of a booking. As on YARN, a less urgent ask waits for a more urgent one, unless both want the same
   * kind of room. `otherwise` are the hosts for a room that prefers none.
   */
  ArrayNode wanted(Map<String, Integer> seen, Collection<String> otherwise) {
    Map<String, ObjectNode> kinds = new LinkedHashMap<>();
    List<Ask> open = open();
    int left = MAX_BOOKED;
    for (Ask ask : open) {
      if (left == 0
          || !kinds.containsKey(ask.stage()) && !ask.whole.getPriority().equals(open.get(0).whole.getPriority())) {
        break;
      }
      ObjectNode kind = kinds.computeIfAbsent(ask.stage(), stage -> {
        ObjectNode first = Sizes.describe(ask.whole.getCapability(), Pool.JSON.createObjectNode());
        first.put("stage", stage).put("seen", seen.getOrDefault(stage, 0)).put("strict", ask.isStrict())
            .putArray("hosts");
        ArrayNode racks = first.putArray("racks");
        ask.racks.keySet().stream().filter(rack -> ask.isStrict()).forEach(racks::add);
        return first;
      });
      int rooms = Math.min(left, ask.count);
      ask.addRooms(rooms, (ArrayNode) kind.get("hosts"), otherwise);
      left -= rooms;
    }
    return Pool.JSON.createArrayNode().addAll(kinds.values());
  }
}
