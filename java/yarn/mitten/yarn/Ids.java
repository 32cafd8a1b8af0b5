package mitten.yarn;

import java.nio.ByteBuffer;
import org.apache.hadoop.yarn.api.records.ApplicationId;
import org.apache.hadoop.yarn.api.records.NodeId;

/** Converts the pool's ids to YARN's, and back. */
public final class Ids {
  private Ids() {}

  public static ApplicationId application(String job) {
    long number = Long.parseLong(job.substring(1), 16);
    return ApplicationId.newInstance(number / 1000, (int) (number % 1000));
  }

  /** The pool takes an application's id wherever it takes a job's. */
  static String path(ApplicationId application) {
    return "/v1/jobs/" + application;
  }

  /** Each worker is a node of its own, since it has its own folders. Nothing listens at the port. */
  static NodeId node(String address, String worker) {
    return NodeId.newInstance(address, nodePort(worker));
  }

  public static int nodePort(String worker) {
    return 1024 + Math.floorMod(worker.hashCode(), 64_000);
  }

  /** Encodes the shuffle server's port as a NodeManager reports it. */
  public static ByteBuffer shuffleAddress(int port) {
    return ByteBuffer.allocate(Integer.BYTES).putInt(0, port);
  }
}
