package mitten.spark;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.io.InputStream;
import java.io.InterruptedIOException;
import mitten.pool.Access;
import mitten.pool.Pool;

/** A driver's way to its pool. A master that has been replaced has another address, which only `mitten` can look up. */
final class Lookup implements Access.Source {
  private Access latest;

  Lookup(String url) {
    String token = System.getenv("MITTEN_TOKEN");
    if (token == null || token.isEmpty()) {
      throw new IllegalStateException("MITTEN_TOKEN is not set: use `mitten spark-submit`, or `mitten pool env`");
    }
    latest = access(url, token, System.getenv("MITTEN_CERTIFICATE"));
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
        String certificateFile = found.path("MITTEN_CERTIFICATE").textValue();
        latest = access(found.path("MITTEN_URL").asText(), found.path("MITTEN_TOKEN").asText(), certificateFile);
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
