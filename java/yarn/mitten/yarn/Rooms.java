package mitten.yarn;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.TreeSet;
import mitten.pool.Pool;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.yarn.api.protocolrecords.AllocateRequest;
import org.apache.hadoop.yarn.api.protocolrecords.AllocateResponse;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.exceptions.ApplicationAttemptNotFoundException;
import org.apache.hadoop.yarn.exceptions.InvalidResourceRequestException;
import org.apache.hadoop.yarn.exceptions.YarnException;
import org.apache.hadoop.yarn.security.ContainerTokenIdentifier;
import org.apache.hadoop.yarn.util.Records;
import org.apache.hadoop.yarn.util.resource.Resources;

/**
 * An ApplicationMaster's containers, which are rooms in the pool. A heartbeat only reads and changes what is here. One
 * thread tells the pool what is wanted, and another waits for its news.
 */
final class Rooms {
  /** A new master knows nothing of what is wanted, so that is said again this often. */
  private static final long RENEWAL_MS = 1_000;
  private static final int MAX_REMEMBERED_ENDS = 10_000;

  final Site site;
  final ApplicationAttemptId attempt = ContainerId.fromString(System.getenv("CONTAINER_ID")).getApplicationAttemptId();
  final long patience;
  /**
   * What the ApplicationMaster has said of itself, through any of its proxies. It is empty until the ApplicationMaster
   * has registered.
   */
  final ObjectNode status = Pool.JSON.createObjectNode();
  private final Asks asks = new Asks();
  /** For each kind of room, how many the pool has granted, and how many of those a heartbeat has dealt with. */
  private final Map<String, Integer> heard = new HashMap<>();
  private final Map<String, Integer> dealtWith = new HashMap<>();
  /**
   * By number: the rooms that the pool has not reported ended, and the containers whose end the ApplicationMaster has
   * not been told.
   */
  private final Map<Long, JsonNode> open = new HashMap<>();
  private final Map<Long, Container> containers = new HashMap<>();
  private final Map<Long, ContainerStatus> ends = new LinkedHashMap<>();
  private final Set<Long> released = new HashSet<>();
  private final List<JsonNode> news = new ArrayList<>();
  private final Map<String, NodeId> nodes = new HashMap<>();
  private final Set<String> lostWorkers = new HashSet<>();
  private final Set<String> blacklist = new HashSet<>();
  private final Set<String> hosts = new TreeSet<>();
  private final long expiryMs;
  private long heartbeatAt = System.currentTimeMillis();
  private Resource headroom;
  private boolean hasChanges;
  private boolean isClosed;
  private IOException failure;

  Rooms(Site site, Configuration conf) {
    this.site = site;
    this.patience = Site.patience(conf);
    this.expiryMs =
        conf.getLong(YarnConfiguration.RM_AM_EXPIRY_INTERVAL_MS, YarnConfiguration.DEFAULT_RM_AM_EXPIRY_INTERVAL_MS);
  }

  /** `room` is what is assumed to be free until the pool has said how much is. */
  synchronized void start(Set<String> knownHosts, Resource room) {
    hosts.addAll(knownHosts);
    headroom = room;
    repeat("mitten-bookings", this::book);
    repeat("mitten-news", this::listen);
  }

  synchronized void close() {
    isClosed = true;
    notifyAll();
  }

  private interface Step {
    void take() throws IOException, InterruptedException;
  }

  private void repeat(String name, Step step) {
    Thread thread = new Thread(() -> {
      try {
        while (!isClosed()) {
          step.take();
        }
      } catch (IOException | InterruptedException | RuntimeException error) {
        synchronized (this) {
          failure = error instanceof IOException ? (IOException) error : new IOException(error);
        }
      }
    }, name);
    thread.setDaemon(true);
    thread.start();
  }

  private synchronized boolean isClosed() {
    return isClosed;
  }

  private void book() throws IOException, InterruptedException {
    ObjectNode booking = Pool.JSON.createObjectNode();
    synchronized (this) {
      if (!hasChanges) {
        wait(RENEWAL_MS);
      }
      // As on YARN, an attempt that hangs gives way to the next.
      if (!isClosed && System.currentTimeMillis() > heartbeatAt + expiryMs) {
        System.err.println(
            "mitten: the ApplicationMaster has sent no heartbeat for " + expiryMs / 1000 + " s, and is ended");
        Runtime.getRuntime().halt(1);
      }
      Set<String> allowed = new TreeSet<>(hosts);
      ArrayNode wanted = asks.wanted(dealtWith, allowed.removeAll(blacklist) ? allowed : new HashSet<>());
      ArrayNode release = booking.putArray("release");
      released.stream().filter(open::containsKey).forEach(number -> release.add(name(open.get(number))));
      if (isClosed || !hasChanges && wanted.size() + release.size() == 0) {
        return;
      }
      hasChanges = false;
      booking.set("wanted", wanted);
    }
    site.pool.insist("PUT", "/v1/task/rooms", booking, patience);
  }

  private void listen() throws IOException {
    ObjectNode known = Pool.JSON.createObjectNode();
    synchronized (this) {
      heard.forEach(known.putObject("seen")::put);
      ArrayNode names = known.putArray("open");
      open.values().forEach(room -> names.add(name(room)));
    }
    JsonNode reply = site.pool.insist("POST", "/v1/task/rooms/news?wait=1", known, patience);
    synchronized (this) {
      headroom = Sizes.of(reply.path("headroom"));
      reply.path("lost_workers").forEach(worker -> lostWorkers.add(worker.asText()));
      for (JsonNode room : reply.path("rooms")) {
        heard.merge(room.path("stage").asText(), room.path("task").asInt() + 1, Math::max);
        if (isRunning(room)) {
          open.put(room.path("number").asLong(), room);
        } else {
          open.remove(room.path("number").asLong());
        }
        news.add(room);
      }
    }
  }

  private static boolean isRunning(JsonNode room) {
    return room.path("state").asText().equals("running");
  }

  private static ObjectNode name(JsonNode room) {
    return Pool.JSON.createObjectNode().put("stage", room.path("stage").asText())
        .put("task", room.path("task").asInt());
  }

  synchronized AllocateResponse allocate(AllocateRequest request) throws YarnException {
    if (failure != null && !isClosed) {
      boolean isInvalid = failure instanceof Pool.Refusal && ((Pool.Refusal) failure).status == 422;
      throw isInvalid ? new InvalidResourceRequestException(failure.getMessage())
          : new ApplicationAttemptNotFoundException(failure);
    }
    heartbeatAt = System.currentTimeMillis();
    asks.update(request.getAskList());
    request.getReleaseList().forEach(this::release);
    ResourceBlacklistRequest avoided = request.getResourceBlacklistRequest();
    if (avoided != null) {
      hasChanges |= blacklist.addAll(avoided.getBlacklistAdditions());
      hasChanges |= blacklist.removeAll(avoided.getBlacklistRemovals());
    }
    List<Container> granted = new ArrayList<>();
    List<ContainerStatus> completed = new ArrayList<>();
    for (JsonNode room : news) {
      dealtWith.merge(room.path("stage").asText(), room.path("task").asInt() + 1, Math::max);
      long number = room.path("number").asLong();
      if (isRunning(room) && open.containsKey(number)) {
        grant(room, granted);
      } else if (!isRunning(room) && containers.containsKey(number)) {
        completed.add(end(containers.remove(number).getId(), room));
      }
    }
    hasChanges |= !news.isEmpty() || !request.getAskList().isEmpty();
    news.clear();
    released.retainAll(open.keySet());
    if (hasChanges) {
      notifyAll();
    }
    AllocateResponse response = Records.newRecord(AllocateResponse.class);
    response.setResponseId(request.getResponseId() + 1);
    response.setAllocatedContainers(granted);
    response.setCompletedContainersStatuses(completed);
    // Tez preempts its own tasks every few heartbeats while there is no room, and must see what it has freed so far.
    response.setAvailableResources(released.stream().map(containers::get).filter(Objects::nonNull)
        .map(Container::getResource).reduce(headroom, Resources::add));
    response.setNumClusterNodes(Math.max(1, hosts.size()));
    response.setUpdatedNodes(lostNodes());
    List<NMToken> tokens = new ArrayList<>();
    granted.forEach(each ->
        tokens.add(NMToken.newInstance(each.getNodeId(), token(new byte[0], "NMToken", each.getNodeId()))));
    response.setNMTokens(tokens);
    return response;
  }

  private void grant(JsonNode room, List<Container> granted) {
    long number = room.path("number").asLong();
    boolean isOwn = !room.path("is_of_earlier_attempt").asBoolean();
    Asks.Ask ask = isOwn ? asks.take(room.path("stage").asText(), room.path("host").asText()) : null;
    if (ask == null) {
      released.add(number);
      return;
    }
    NodeId node = Ids.node(room.path("address").asText(), room.path("worker").asText());
    nodes.put(room.path("worker").asText(), node);
    hosts.add(room.path("host").asText());
    ContainerId id = ContainerId.newContainerId(attempt, number);
    ResourceRequest request = ask.whole;
    // Nothing else in a request to start a container says which one is meant.
    ContainerTokenIdentifier identity = new ContainerTokenIdentifier(id, node.toString(), System.getenv("USER"),
        request.getCapability(), Long.MAX_VALUE, 0, 0, request.getPriority(), System.currentTimeMillis());
    Container container = Container.newInstance(id, node, node.toString(), request.getCapability(),
        request.getPriority(), token(identity.getBytes(), identity.getKind().toString(), node));
    container.setAllocationRequestId(request.getAllocationRequestId());
    containers.put(number, container);
    granted.add(container);
  }

  /** Makes a token that is only for show, since no daemon ever checks it. */
  private static Token token(byte[] identifier, String kind, NodeId node) {
    return Token.newInstance(identifier, kind, new byte[0], node.toString());
  }

  private ContainerStatus end(ContainerId id, JsonNode room) {
    String logs = "mitten logs " + id.getApplicationAttemptId().getApplicationId() + " --stream stderr --stage "
        + room.path("stage").asText() + " --task " + room.path("task");
    String diagnostics =
        room.hasNonNull("reason") ? "The container " + room.path("reason").asText() + ". See `" + logs + "`." : "";
    ContainerStatus status =
        ContainerStatus.newInstance(id, ContainerState.COMPLETE, diagnostics, Reports.exitStatus(room));
    ends.put(id.getContainerId(), status);
    if (ends.size() > MAX_REMEMBERED_ENDS) {
      ends.remove(ends.keySet().iterator().next());
    }
    return status;
  }

  /** Reports the nodes that are lost, so that the ApplicationMaster makes again what it had left there. */
  private List<NodeReport> lostNodes() {
    List<NodeReport> reports = new ArrayList<>();
    Resource none = Resource.newInstance(0, 0);
    for (String worker : lostWorkers) {
      NodeId node = nodes.remove(worker);
      if (node != null) {
        reports.add(
            NodeReport.newInstance(node, NodeState.LOST, node.toString(), "/default-rack", none, none, 0, "", 0));
      }
    }
    lostWorkers.clear();
    return reports;
  }

  synchronized void release(ContainerId id) {
    if (open.containsKey(id.getContainerId()) && released.add(id.getContainerId())) {
      hasChanges = true;
      notifyAll();
    }
  }

  /** Gives up all asks, for an ApplicationMaster that has finished. */
  synchronized void wantNoMore() {
    asks.clear();
    hasChanges = true;
    notifyAll();
  }

  /** Returns null if the container has ended, or is not this attempt's. */
  synchronized JsonNode nameOf(ContainerId id) {
    JsonNode room = id.getApplicationAttemptId().equals(attempt) ? open.get(id.getContainerId()) : null;
    return room == null ? null : name(room);
  }

  /** Returns null for a container that is not known. */
  synchronized ContainerStatus statusOf(ContainerId id) {
    boolean isRunning = containers.containsKey(id.getContainerId());
    return isRunning ? ContainerStatus.newInstance(id, ContainerState.RUNNING, "", ContainerExitStatus.INVALID)
        : ends.get(id.getContainerId());
  }
}
