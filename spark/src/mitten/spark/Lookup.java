package mitten.spark;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.io.InputStream;
import java.io.InterruptedIOException;
import mitten.pool.Access;
import mitten.pool.Pool;

/** A driver's way to its pool. A master that has been replaced has another address, which only `mitten` can look up. */
final class Lookup implements Access.Source {
  private final String token = System.getenv("MITTEN_TOKEN");
  /** A look-up gives the owner's token, which may change with the master. Any other caller must stay who they are. */
  private final boolean isOwner;
  private Access latest;

  Lookup(String url) {
    if (token == null || token.isEmpty()) {
      throw new IllegalStateException("MITTEN_TOKEN is not set: use `mitten spark-submit`, or `mitten pool env`");
    }
    latest = access(url, token, System.getenv("MITTEN_CERTIFICATE"));
    isOwner = isKnownAsOwner(latest);
  }

  private static boolean isKnownAsOwner(Access access) {
    try {
      JsonNode view = new Pool(isStale -> access).call("GET", "/v1/pool", null);
      return !view.hasNonNull("caller") || view.path("caller").equals(view.path("user"));
    } catch (IOException unanswered) {
      return false;
    }
  }

  @Override
  public Access get(boolean isStale) throws IOException {
    if (!isStale) {
      return latest;
    }
    String command = System.getenv().getOrDefault("MITTEN_LOOKUP", "mitten pool env --json");
    ProcessBuilder shell = new ProcessBuilder("/bin/sh", "-c", command + " 2>/dev/null");
    // A warm driver's own variables are only in Java's copy of the environment.
    shell.environment().putAll(System.getenv());
    Process lookup = shell.start();
    try (InputStream output = lookup.getInputStream()) {
      JsonNode found = Pool.JSON.readTree(output);
      if (lookup.waitFor() == 0) {
        String next = isOwner ? found.path("MITTEN_TOKEN").asText() : token;
        latest = access(found.path("MITTEN_URL").asText(), next, found.path("MITTEN_CERTIFICATE").textValue());
      }
    } catch (InterruptedException interruption) {
      throw new InterruptedIOException("interrupted while looking for the pool's master");
    }
    return latest;
  }

  private static Access access(String url, String token, String certificateFile) {
    try {
      boolean hasOwn = certificateFile != null && url.startsWith("https:");
      return new Access(url, token, hasOwn ? Access.read(certificateFile) : null);
    } catch (IOException error) {
      throw new IllegalStateException("cannot use " + certificateFile + ", which MITTEN_CERTIFICATE names", error);
    }
  }
}
