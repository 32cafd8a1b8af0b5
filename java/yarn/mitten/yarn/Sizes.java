package mitten.yarn;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.api.records.ResourceInformation;

/** Converts YARN's resources to the pool's, and back. */
final class Sizes {
  private Sizes() {}

  /** Sets the fields of a job, or of a kind of room. */
  static ObjectNode describe(Resource size, ObjectNode task) {
    task.put("memory_mb", Math.max(1, size.getMemorySize())).put("vcores", Math.max(1, size.getVirtualCores()));
    ObjectNode others = task.putObject("resources");
    for (ResourceInformation each : size.getResources()) {
      if (each.getValue() > 0 && !each.getName().matches("memory-mb|vcores")) {
        others.put(each.getName(), each.getValue());
      }
    }
    return task;
  }

  static Resource of(JsonNode amounts) {
    Resource size = Resource.newInstance(amounts.path("memory_mb").asLong(), amounts.path("vcores").asInt());
    for (ResourceInformation each : size.getResources()) {
      if (amounts.path("resources").has(each.getName())) {
        size.setResourceValue(each.getName(), amounts.path("resources").path(each.getName()).asLong());
      }
    }
    return size;
  }

  /** The size of a profile's workers, which is the most that a container can have. */
  static Resource ofWorker(JsonNode pool, String profile) throws IOException {
    for (JsonNode each : pool.path("profiles")) {
      if (each.path("name").asText().equals(profile)) {
        return of(each);
      }
    }
    throw new IOException("the pool has no profile " + profile);
  }
}
