package mitten.spark;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.net.HttpURLConnection;
import java.net.Proxy;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.security.GeneralSecurityException;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import java.util.UUID;
import javax.net.ssl.HttpsURLConnection;
import javax.net.ssl.SSLContext;
import javax.net.ssl.SSLSocketFactory;
import javax.net.ssl.TrustManagerFactory;
import org.apache.commons.codec.digest.DigestUtils;

/** The pool's HTTP API, wherever its master is now. */
final class Pool {
  static final ObjectMapper JSON = new ObjectMapper();
  private static final int CONNECT_TIMEOUT_MS = 3_000;
  private static final int REPLY_TIMEOUT_MS = 20_000;

  private final String idempotencyKey = UUID.randomUUID().toString();
  private String url;
  private String token = System.getenv("MITTEN_TOKEN");
  private String certificateFile = System.getenv("MITTEN_CERTIFICATE");
  private SSLSocketFactory sockets;

  /** The master has said no, and would say so again. */
  static final class Refusal extends IOException {
    private static final long serialVersionUID = 1;
    final int status;

    Refusal(int status, String detail) {
      super(detail);
      this.status = status;
    }
  }

  Pool(String url) {
    if (token == null || token.isEmpty()) {
      throw new IllegalStateException("MITTEN_TOKEN is not set: use `mitten spark-submit`, or `mitten pool env`");
    }
    this.url = url.replaceAll("/+$", "");
  }

  JsonNode call(String method, String path, JsonNode body) throws IOException {
    return send(method, path, body == null ? null : JSON.writeValueAsBytes(body));
  }

  /** Returns the file's name as a job's source. */
  String upload(byte[] contents) throws IOException {
    String digest = DigestUtils.sha256Hex(contents);
    send("PUT", "/v1/files/" + digest, contents);
    return "sha256:" + digest;
  }

  /** A master that has been replaced has another address, and only the mitten command can look that up. */
  void findAgain() throws IOException, InterruptedException {
    String command = System.getenv().getOrDefault("MITTEN_LOOKUP", "mitten pool env --json");
    Process lookup = new ProcessBuilder("/bin/sh", "-c", command + " 2>/dev/null").start();
    JsonNode found;
    try (InputStream output = lookup.getInputStream()) {
      found = JSON.readTree(output);
    }
    if (lookup.waitFor() == 0) {
      url = found.path("MITTEN_URL").asText();
      token = found.path("MITTEN_TOKEN").asText();
      certificateFile = found.path("MITTEN_CERTIFICATE").textValue();
      sockets = null;
    }
  }

  private JsonNode send(String method, String path, byte[] body) throws IOException {
    HttpURLConnection request = (HttpURLConnection) URI.create(url + path).toURL().openConnection(Proxy.NO_PROXY);
    if (request instanceof HttpsURLConnection && certificateFile != null) {
      ((HttpsURLConnection) request).setSSLSocketFactory(trustingTheMaster());
    }
    request.setRequestMethod(method);
    request.setConnectTimeout(CONNECT_TIMEOUT_MS);
    request.setReadTimeout(REPLY_TIMEOUT_MS);
    request.setRequestProperty("Authorization", "Bearer " + token);
    request.setRequestProperty("Idempotency-Key", idempotencyKey);
    if (body != null) {
      request.setDoOutput(true);
      request.setRequestProperty("Content-Type", "application/json");
      try (OutputStream output = request.getOutputStream()) {
        output.write(body);
      }
    }
    int status = request.getResponseCode();
    try (InputStream input = status < 400 ? request.getInputStream() : request.getErrorStream()) {
      JsonNode reply = input == null ? JSON.missingNode() : JSON.readTree(input);
      if (status < 400) {
        return reply;
      }
      String detail = reply.path("detail").asText("status " + status);
      throw status < 500 ? new Refusal(status, detail) : new IOException(detail);
    }
  }

  /** The first certificate of the file is the master's. */
  private SSLSocketFactory trustingTheMaster() throws IOException {
    if (sockets == null) {
      try (InputStream file = Files.newInputStream(Paths.get(certificateFile))) {
        KeyStore trusted = KeyStore.getInstance(KeyStore.getDefaultType());
        trusted.load(null, null);
        trusted.setCertificateEntry("master", CertificateFactory.getInstance("X.509").generateCertificate(file));
        TrustManagerFactory trust = TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
        trust.init(trusted);
        SSLContext context = SSLContext.getInstance("TLS");
        context.init(null, trust.getTrustManagers(), null);
        sockets = context.getSocketFactory();
      } catch (GeneralSecurityException error) {
        throw new IOException("cannot use " + certificateFile + ", which MITTEN_CERTIFICATE names", error);
      }
    }
    return sockets;
  }
}
