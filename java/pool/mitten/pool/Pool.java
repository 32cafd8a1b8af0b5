package mitten.pool;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.MissingNode;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.InterruptedIOException;
import java.io.OutputStream;
import java.net.HttpURLConnection;
import java.net.Proxy;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.security.GeneralSecurityException;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import javax.net.ssl.HttpsURLConnection;
import javax.net.ssl.SSLContext;
import javax.net.ssl.SSLSocketFactory;
import javax.net.ssl.TrustManagerFactory;
import org.apache.commons.codec.digest.DigestUtils;

/** A pool's HTTP API, wherever its master is now. Any thread may use it. */
public final class Pool {
  public static final ObjectMapper JSON = new ObjectMapper();
  private static final int CONNECT_TIMEOUT_MS = 3_000;
  private static final int REPLY_TIMEOUT_MS = 20_000;
  private static final long FIRST_PAUSE_MS = 50;
  private static final long MAX_PAUSE_MS = 1_000;

  private final Access.Source source;
  private Access access;
  private SSLSocketFactory sockets;

  /** The master has said no, and would say so again. */
  public static final class Refusal extends IOException {
    private static final long serialVersionUID = 1;
    public final int status;

    Refusal(int status, String detail) {
      super(detail);
      this.status = status;
    }
  }

  /** One or more requests that are safe to repeat. */
  public interface Requests<T> {
    T make() throws IOException;
  }

  public Pool(Access.Source source) {
    this.source = source;
  }

  /** Makes a request, and does not try again. */
  public JsonNode call(String method, String path, JsonNode body) throws IOException {
    return send(method, path, body == null ? null : JSON.writeValueAsBytes(body), null);
  }

  /** Submits a job, and does not try again. A further call with the same key gives the same job. */
  public JsonNode submit(JsonNode job, String idempotencyKey) throws IOException {
    return send("POST", "/v1/jobs", JSON.writeValueAsBytes(job), idempotencyKey);
  }

  public JsonNode insist(String method, String path, JsonNode body, long patienceMs) throws IOException {
    return insist(() -> call(method, path, body), patienceMs);
  }

  /** Repeats the requests until a master has answered them, or the patience runs out. */
  public <T> T insist(Requests<T> requests, long patienceMs) throws IOException {
    long deadline = System.currentTimeMillis() + patienceMs;
    boolean isRefreshed = false;
    for (long pause = FIRST_PAUSE_MS; ; pause = Math.min(2 * pause, MAX_PAUSE_MS)) {
      try {
        return requests.make();
      } catch (IOException error) {
        // Another pool's master may have the old one's port by now.
        boolean mayPass = !(error instanceof Refusal) || ((Refusal) error).status == 401 && !isRefreshed;
        if (!mayPass || System.currentTimeMillis() > deadline) {
          throw error;
        }
        isRefreshed = error instanceof Refusal;
      }
      try {
        Thread.sleep(pause);
      } catch (InterruptedException interruption) {
        Thread.currentThread().interrupt();
        throw new InterruptedIOException("interrupted while waiting for the pool's master");
      }
      findAgain();
    }
  }

  /** Uploads a file, and returns the name by which a job's `source` refers to it. */
  public String upload(byte[] contents) throws IOException {
    String digest = DigestUtils.sha256Hex(contents);
    if (!has("sha256:" + digest)) {
      send("PUT", "/v1/files/" + digest, contents, null);
    }
    return "sha256:" + digest;
  }

  /** Whether the pool still has an upload of that name. Asking makes the pool keep it for a while longer. */
  public boolean has(String source) throws IOException {
    try {
      send("HEAD", "/v1/files/" + source.substring("sha256:".length()), null, null);
      return true;
    } catch (Refusal missing) {
      return false;
    }
  }

  /** Looks the master up again, since one that has been replaced has another address. */
  public synchronized void findAgain() throws IOException {
    access = source.get(true);
    sockets = null;
  }

  public String url() throws IOException {
    return access().url;
  }

  private synchronized Access access() throws IOException {
    if (access == null) {
      access = source.get(false);
    }
    return access;
  }

  private JsonNode send(String method, String path, byte[] body, String idempotencyKey) throws IOException {
    Access now = access();
    HttpURLConnection request = (HttpURLConnection) URI.create(now.url + path).toURL().openConnection(Proxy.NO_PROXY);
    if (request instanceof HttpsURLConnection && now.certificates != null) {
      ((HttpsURLConnection) request).setSSLSocketFactory(trusting(now.certificates));
    }
    request.setRequestMethod(method);
    request.setConnectTimeout(CONNECT_TIMEOUT_MS);
    request.setReadTimeout(REPLY_TIMEOUT_MS);
    request.setRequestProperty("Authorization", "Bearer " + now.token);
    if (idempotencyKey != null) {
      request.setRequestProperty("Idempotency-Key", idempotencyKey);
    }
    if (body != null) {
      request.setDoOutput(true);
      request.setRequestProperty("Content-Type", "application/json");
      try (OutputStream output = request.getOutputStream()) {
        output.write(body);
      }
    }
    int status = request.getResponseCode();
    try (InputStream input = status < 400 ? request.getInputStream() : request.getErrorStream()) {
      JsonNode reply = input == null ? MissingNode.getInstance() : JSON.readTree(input);
      if (status < 400) {
        return reply;
      }
      // YARN's routes word their errors as Hadoop does.
      String detail = reply.path("detail").asText(reply.at("/RemoteException/message").asText("status " + status));
      throw status < 500 ? new Refusal(status, detail) : new IOException(detail);
    }
  }

  private synchronized SSLSocketFactory trusting(String certificates) throws IOException {
    if (sockets == null) {
      try (InputStream pem = new ByteArrayInputStream(certificates.getBytes(StandardCharsets.UTF_8))) {
        KeyStore trusted = KeyStore.getInstance(KeyStore.getDefaultType());
        trusted.load(null, null);
        trusted.setCertificateEntry("master", CertificateFactory.getInstance("X.509").generateCertificate(pem));
        TrustManagerFactory trust = TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
        trust.init(trusted);
        SSLContext context = SSLContext.getInstance("TLS");
        context.init(null, trust.getTrustManagers(), null);
        sockets = context.getSocketFactory();
      } catch (GeneralSecurityException error) {
        throw new IOException("cannot use the certificate of the pool's master", error);
      }
    }
    return sockets;
  }
}
