package mitten.pool;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.File;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Paths;

/** Where a pool's master is at one moment, and the token for it. */
public final class Access {
  final String url;
  final String token;
  /**
   * The certificates as PEM, with the master's own first. It is null if there is no TLS, or if the system's authorities
   * vouch for the master.
   */
  final String certificates;

  /** Gives the access that holds now. */
  public interface Source {
    /** `isStale` says that the last answer has stopped working, so that a costly look-up is due. */
    Access get(boolean isStale) throws IOException;
  }

  public Access(String url, String token, String certificates) {
    this.url = url.replaceAll("/+$", "");
    this.token = token;
    this.certificates = certificates;
  }

  /** Returns the access of the task that this JVM is a part of. The task's worker keeps both files up to date. */
  public static Access ofThisTask() throws IOException {
    JsonNode master = Pool.JSON.readTree(new File(System.getenv("MITTEN_MASTER_FILE")));
    String token = read(System.getenv("MITTEN_TOKEN_FILE"));
    return new Access(master.path("url").asText(), token, master.path("certificates").textValue());
  }

  public static String read(String file) throws IOException {
    return new String(Files.readAllBytes(Paths.get(file)), StandardCharsets.UTF_8);
  }
}
