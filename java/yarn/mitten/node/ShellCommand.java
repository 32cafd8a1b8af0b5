package mitten.node;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.File;
import java.io.IOException;
import java.io.OutputStreamWriter;
import java.io.Writer;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import mitten.host.Host;

/** A container's command, run fresh by Bash. The worker kills whatever it leaves. */
final class ShellCommand implements Command {
  private Process process;
  private boolean isStopped;

  @Override
  public int run(JsonNode launch, Map<String, String> variables) throws IOException, InterruptedException {
    // The shell leads a session, so that one signal reaches all its processes. The script is on its input, which no
    // other user sees.
    ProcessBuilder shell = new ProcessBuilder("setsid", "/bin/bash", "-c", "eval \"$(cat)\" </dev/null").inheritIO();
    shell.environment().putAll(variables);
    synchronized (this) {
      if (isStopped) {
        return Host.EXIT_TERMINATED;
      }
      process = shell.redirectInput(ProcessBuilder.Redirect.PIPE).start();
    }
    try (Writer input = new OutputStreamWriter(process.getOutputStream(), StandardCharsets.UTF_8)) {
      input.write("echo $$ >.mitten-pid\n" + launch.path("script").asText());
    }
    return process.waitFor();
  }

  /** Sends SIGTERM and then SIGKILL, with only a moment between them, as a NodeManager does. */
  @Override
  public synchronized void stop() {
    isStopped = true;
    if (process != null) {
      String signals = "group=-$(cat .mitten-pid); kill -TERM -- $group; sleep 2; kill -KILL -- $group";
      try {
        new ProcessBuilder("/bin/bash", "-c", signals).redirectError(new File("/dev/null")).start();
      } catch (IOException error) {
        process.destroyForcibly();
      }
    }
  }
}
