import java.io.File;
import java.io.FileInputStream;
import java.io.InputStream;
import org.apache.hadoop.fs.FileUtil;
import org.apache.hadoop.util.RunJar;

/** Unpacks each archive that it is given beside itself, with the calls that a NodeManager makes. */
public final class UnpackOracle {
  private UnpackOracle() {}

  public static void main(String[] archives) throws Exception {
    for (String archive : archives) {
      File folder = new File(archive + ".hadoop");
      try (InputStream bytes = new FileInputStream(archive)) {
        if (archive.endsWith(".jar")) {
          RunJar.unJar(bytes, folder, RunJar.MATCH_ANY);
        } else if (archive.endsWith(".zip")) {
          FileUtil.unZip(bytes, folder);
        } else {
          FileUtil.unTar(bytes, folder, archive.endsWith("gz"));
        }
      }
    }
  }
}
