package mitten.yarn;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.security.PrivilegedExceptionAction;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.Executors;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import mitten.pool.Pool;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.security.token.Token;
import org.apache.hadoop.util.ShutdownHookManager;
import org.apache.hadoop.yarn.api.records.ApplicationId;
import org.apache.hadoop.yarn.api.records.ApplicationSubmissionContext;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Renews the delegation tokens of this JVM's applications, and cancels each when the last that has it ends. Only a
 * token's renewer may renew it, and only with a Kerberos login. So this JVM's own login is made the renewer, in the
 * place of the ResourceManager.
 */
final class Delegation {
  /** `mitten with` makes `yarn.resourcemanager.principal` refer to this system property. */
  private static final String RENEWER_PROPERTY = "mitten.renewer";
  private static final long REVIEW_INTERVAL_S = 1;
  private static final Logger LOG = LoggerFactory.getLogger(Delegation.class);
  private static final Map<Token<?>, Held> HELD = new HashMap<>();
  private static ScheduledExecutorService reviewer;

  private static final class Held {
    final Set<ApplicationId> applications = new HashSet<>();
    Configuration conf;
    boolean isCancelled = true;
    long renewAt;
  }

  private Delegation() {}

  private static boolean canRenew() throws IOException {
    return UserGroupInformation.isSecurityEnabled() && renewer().hasKerberosCredentials();
  }

  private static UserGroupInformation renewer() throws IOException {
    UserGroupInformation login = UserGroupInformation.getLoginUser();
    return login.getRealUser() == null ? login : login.getRealUser();
  }

  /** This is called as a YARN client is made, which programs do before they ask for tokens. */
  static void becomeTheRenewer() throws IOException {
    if (canRenew()) {
      System.setProperty(RENEWER_PROPERTY, renewer().getUserName());
    }
  }

  /** A token that cannot be renewed has come from elsewhere, and is left to whoever made it. */
  static void hold(ApplicationSubmissionContext context, Pool pool, Configuration conf) throws IOException {
    if (!canRenew() || context.getAMContainerSpec().getTokens() == null) {
      return;
    }
    for (Token<?> token : Launch.credentials(Launch.bytes(context.getAMContainerSpec().getTokens())).getAllTokens()) {
      long renewAt = token.isManaged() ? renew(token, conf) : 0;
      if (renewAt > 0) {
        synchronized (Delegation.class) {
          Held held = HELD.computeIfAbsent(token, key -> new Held());
          held.applications.add(context.getApplicationId());
          held.isCancelled &= context.getCancelTokensWhenComplete();
          held.conf = conf;
          held.renewAt = renewAt;
          startReviews(pool);
        }
      }
    }
  }

  private static void startReviews(Pool pool) {
    if (reviewer == null) {
      reviewer = Executors.newSingleThreadScheduledExecutor(work -> {
        Thread thread = new Thread(work, "mitten-tokens");
        thread.setDaemon(true);
        return thread;
      });
      reviewer.scheduleWithFixedDelay(() -> review(pool, false), REVIEW_INTERVAL_S, REVIEW_INTERVAL_S,
          TimeUnit.SECONDS);
      ShutdownHookManager.get().addShutdownHook(() -> review(pool, true), FileSystem.SHUTDOWN_HOOK_PRIORITY + 1);
    }
  }

  private static void review(Pool pool, boolean isLast) {
    Map<Token<?>, Held> held;
    Set<ApplicationId> ended = new HashSet<>();
    synchronized (Delegation.class) {
      held = new HashMap<>(HELD);
      held.values().forEach(each -> ended.addAll(each.applications));
    }
    ended.removeIf(application -> !hasEnded(pool, application, isLast));
    List<Token<?>> unused = new ArrayList<>();
    synchronized (Delegation.class) {
      held.forEach((token, each) -> {
        if (each.applications.removeAll(ended) && each.applications.isEmpty() && HELD.remove(token) != null) {
          unused.add(token);
        }
      });
    }
    held.forEach((token, each) -> {
      if (unused.contains(token)) {
        cancel(token, each);
      } else if (each.renewAt <= System.currentTimeMillis() || isLast) {
        each.renewAt = Math.max(renew(token, each.conf), System.currentTimeMillis() + 1_000);
      }
    });
  }

  /** An ApplicationMaster that has given its result still needs its tokens, for a moment, to tidy up. */
  private static boolean hasEnded(Pool pool, ApplicationId application, boolean waits) {
    try {
      JsonNode job = pool.insist("GET", Ids.path(application), null, 100);
      if (waits && job.at("/status/result").isTextual()) {
        job = pool.call("GET", Ids.path(application) + "?wait=2", null);
      }
      return Reports.hasEnded(job);
    } catch (IOException error) {
      return error instanceof Pool.Refusal && ((Pool.Refusal) error).status == 404;
    }
  }

  /** Renews a token. Returns the time at which to renew it again, or 0. */
  private static long renew(Token<?> token, Configuration conf) {
    try {
      renewer().checkTGTAndReloginFromKeytab();
      long expiresAt = renewer().doAs((PrivilegedExceptionAction<Long>) () -> token.renew(conf));
      return (System.currentTimeMillis() + expiresAt) / 2;
    } catch (IOException | InterruptedException | RuntimeException error) {
      LOG.warn("The {} for {} cannot be renewed: {}", token.getKind(), token.getService(), error.getClass().getName());
      return 0;
    }
  }

  private static void cancel(Token<?> token, Held held) {
    try {
      renewer().doAs((PrivilegedExceptionAction<Void>) () -> {
        if (held.isCancelled) {
          token.cancel(held.conf);
        }
        return null;
      });
    } catch (IOException | InterruptedException | RuntimeException error) {
      LOG.warn("The {} for {} cannot be cancelled: {}", token.getKind(), token.getService(),
          error.getClass().getName());
    }
  }
}
