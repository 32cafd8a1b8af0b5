package mitten.yarn;

import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import mitten.pool.Pool;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.yarn.api.records.ApplicationSubmissionContext;
import org.apache.hadoop.yarn.api.records.ApplicationTimeoutType;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.api.records.ResourceRequest;
import org.apache.hadoop.yarn.conf.YarnConfiguration;

/** An application, as a job whose leader is its ApplicationMaster. */
final class Submission {
  /** The application's ACLs, which its ApplicationMaster is told when it registers. */
  static final String ACLS_VARIABLE = "MITTEN_APPLICATION_ACLS";
  private static final int MAX_NAME_LETTERS = 64;
  private static final int MAX_RETRIES = 100;

  private Submission() {}

  static ObjectNode describe(ApplicationSubmissionContext context, Site site, UserGroupInformation user,
      Configuration conf) throws IOException {
    if (context.getUnmanagedAM()) {
      throw new IOException(
          "Mitten does not implement unmanaged ApplicationMasters: run this program without `mitten with`");
    }
    int attempts = context.getMaxAppAttempts() > 0 ? context.getMaxAppAttempts()
        : conf.getInt(YarnConfiguration.RM_AM_MAX_ATTEMPTS, YarnConfiguration.DEFAULT_RM_AM_MAX_ATTEMPTS);
    ObjectNode job = Pool.JSON.createObjectNode()
        .put("id", context.getApplicationId().toString())
        .put("name", shortened(context.getApplicationName()))
        .put("retries", Math.min(attempts - 1, MAX_RETRIES));
    job.putObject("leader")
        .put("type", context.getApplicationType() == null ? "YARN" : shortened(context.getApplicationType()));
    // Clients name the queue `default` when their users have named none, so the pool's mappings and default must apply.
    if (!YarnConfiguration.DEFAULT_QUEUE_NAME.equals(context.getQueue())) {
      job.put("queue", context.getQueue());
    }
    if (context.getPriority() != null && context.getPriority().getPriority() >= 0) {
      job.put("priority", context.getPriority().getPriority());
    }
    context.getApplicationTags().stream().sorted().forEach(job.putArray("tags")::add);
    Map<ApplicationTimeoutType, Long> timeouts = context.getApplicationTimeouts();
    if (timeouts != null && timeouts.getOrDefault(ApplicationTimeoutType.LIFETIME, 0L) > 0) {
      job.put("timeout_s", timeouts.get(ApplicationTimeoutType.LIFETIME));
    }
    if (isActingForAnother(user)) {
      job.put("user", user.getShortUserName());
    }
    place(context, job);
    site.job.fields().forEachRemaining(flag -> job.set(flag.getKey(), flag.getValue()));
    job.set("files", site.pool.insist(site::files, Site.patience(conf)));
    return new Launch(context.getAMContainerSpec(), user.getShortUserName(), site.inheritance(conf), conf)
        .with("APP_SUBMIT_TIME_ENV", Long.toString(System.currentTimeMillis()))
        .with("MAX_APP_ATTEMPTS", Integer.toString(attempts))
        // No web proxy stands in front of the ApplicationMaster's pages.
        .with("APPLICATION_WEB_PROXY_BASE", "")
        .with(ACLS_VARIABLE, Pool.JSON.writeValueAsString(context.getAMContainerSpec().getApplicationACLs()))
        .describe(job);
  }

  /**
   * Whether Hadoop's user is impersonated. If not, the job belongs to the user of the pool's token, whatever Hadoop
   * calls them.
   */
  private static boolean isActingForAnother(UserGroupInformation user) throws IOException {
    String own = Site.isInContainer() ? System.getenv("USER") : UserGroupInformation.getLoginUser().getShortUserName();
    boolean isLogin = user.getShortUserName().equals(UserGroupInformation.getLoginUser().getShortUserName());
    return user.getRealUser() != null || !isLogin && !user.getShortUserName().equals(own);
  }

  private static void place(ApplicationSubmissionContext context, ObjectNode job) throws IOException {
    Resource size = context.getResource();
    ArrayNode hosts = job.putArray("hosts");
    ArrayNode racks = job.putArray("racks");
    List<ResourceRequest> requests = context.getAMContainerResourceRequests();
    for (ResourceRequest request : requests == null ? Collections.<ResourceRequest>emptyList() : requests) {
      String name = request.getResourceName();
      if (name.equals(ResourceRequest.ANY)) {
        size = request.getCapability();
        job.put("strict", !request.getRelaxLocality());
      } else if (request.getRelaxLocality()) {
        (name.startsWith("/") ? racks : hosts).add(name);
      }
    }
    if (size == null) {
      throw new IOException("the application names no size for its ApplicationMaster");
    }
    Sizes.describe(size, job);
  }

  private static String shortened(String text) {
    int[] letters = String.valueOf(text).codePoints().limit(MAX_NAME_LETTERS).toArray();
    return new String(letters, 0, letters.length);
  }
}
