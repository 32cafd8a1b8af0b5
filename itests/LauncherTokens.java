import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.security.Credentials;
import org.apache.hadoop.yarn.client.ClientRMProxy;
import org.apache.hadoop.yarn.client.api.YarnClient;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.util.ConverterUtils;

/** Writes the token file that a launcher such as Oozie gives its child. */
public final class LauncherTokens {
  private LauncherTokens() {}

  public static void main(String[] arguments) throws Exception {
    Configuration conf = new YarnConfiguration();
    Credentials credentials = new Credentials();
    FileSystem.get(conf).addDelegationTokens("yarn", credentials);
    try (YarnClient yarn = YarnClient.createYarnClient()) {
      yarn.init(conf);
      yarn.start();
      Text service = ClientRMProxy.getRMDelegationTokenService(conf);
      credentials.addToken(service, ConverterUtils.convertFromYarn(yarn.getRMDelegationToken(new Text("yarn")), service));
    }
    credentials.writeTokenStorageFile(new Path("file://" + arguments[0]), conf);
  }
}
