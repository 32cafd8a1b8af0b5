package mitten.yarn;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.ByteArrayInputStream;
import java.io.DataInputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import mitten.pool.Pool;
import org.apache.commons.codec.binary.Hex;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.security.token.Token;
import org.apache.hadoop.yarn.api.protocolrecords.*;
import org.apache.hadoop.yarn.api.records.ContainerId;
import org.apache.hadoop.yarn.api.records.ContainerLaunchContext;
import org.apache.hadoop.yarn.api.records.ContainerStatus;
import org.apache.hadoop.yarn.api.records.SerializedException;
import org.apache.hadoop.yarn.api.records.SignalContainerCommand;
import org.apache.hadoop.yarn.exceptions.YarnException;
import org.apache.hadoop.yarn.security.ContainerTokenIdentifier;
import org.apache.hadoop.yarn.util.Records;

/** The part of `ContainerManagementProtocol` that a pool implements. */
public final class NodeProtocol {
  private final Rooms rooms;
  private final Configuration conf;

  NodeProtocol(Rooms rooms, Configuration conf) {
    this.rooms = rooms;
    this.conf = conf;
  }

  public StartContainersResponse startContainers(StartContainersRequest request) throws IOException {
    Map<String, ByteBuffer> services = new HashMap<>();
    List<ContainerId> started = new ArrayList<>();
    Map<ContainerId, SerializedException> failed = new HashMap<>();
    for (StartContainerRequest start : request.getStartContainerRequests()) {
      ContainerTokenIdentifier identity = new ContainerTokenIdentifier();
      identity.readFields(input(start.getContainerToken().getIdentifier()));
      try {
        int port = start(identity.getContainerID(), start.getContainerLaunchContext());
        services.put(Launch.SHUFFLE, Ids.shuffleAddress(port));
        started.add(identity.getContainerID());
      } catch (IOException error) {
        rooms.release(identity.getContainerID());
        failed.put(identity.getContainerID(), SerializedException.newInstance(new YarnException(error.getMessage())));
      }
    }
    return StartContainersResponse.newInstance(services, started, failed);
  }

  /** Starts a container, and returns the port of its worker's shuffle server. */
  private int start(ContainerId id, ContainerLaunchContext context) throws IOException {
    JsonNode room = rooms.nameOf(id);
    if (room == null) {
      throw new IOException("the container " + id + " has ended, or is not this attempt's");
    }
    ObjectNode start = new Launch(context, System.getenv("USER"), rooms.site.inheritance(conf), conf)
        .in(id.toString()).describe(Pool.JSON.createObjectNode());
    start.set("room", room);
    if (context.getServiceData().containsKey(Launch.SHUFFLE)) {
      Token<?> token = new Token<>();
      token.readFields(input(context.getServiceData().get(Launch.SHUFFLE)));
      start.put("shuffle_key", Hex.encodeHexString(token.getPassword()));
    }
    return rooms.site.pool.insist("POST", "/v1/task/rooms/start", start, rooms.patience).path("shuffle_port").asInt();
  }

  private static DataInputStream input(ByteBuffer buffer) {
    return new DataInputStream(new ByteArrayInputStream(Launch.bytes(buffer)));
  }

  public StopContainersResponse stopContainers(StopContainersRequest request) {
    request.getContainerIds().forEach(rooms::release);
    return StopContainersResponse.newInstance(request.getContainerIds(), new HashMap<>());
  }

  /** MapReduce asks for a thread dump of a task that hangs, and then stops it. A warm JVM writes one at such a stop. */
  public SignalContainerResponse signalToContainer(SignalContainerRequest request) {
    if (request.getCommand() != SignalContainerCommand.OUTPUT_THREAD_DUMP) {
      rooms.release(request.getContainerId());
    }
    return Records.newRecord(SignalContainerResponse.class);
  }

  public GetContainerStatusesResponse getContainerStatuses(GetContainerStatusesRequest request) {
    List<ContainerStatus> statuses = new ArrayList<>();
    Map<ContainerId, SerializedException> failed = new HashMap<>();
    for (ContainerId id : request.getContainerIds()) {
      ContainerStatus status = rooms.statusOf(id);
      if (status == null) {
        failed.put(id,
            SerializedException.newInstance(new YarnException("Container " + id + " is not handled by this pool")));
      } else {
        statuses.add(status);
      }
    }
    return GetContainerStatusesResponse.newInstance(statuses, failed);
  }
}
