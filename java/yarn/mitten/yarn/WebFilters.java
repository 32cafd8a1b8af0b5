package mitten.yarn;

import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.http.FilterContainer;
import org.apache.hadoop.http.FilterInitializer;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.util.ReflectionUtils;

/**
 * An ApplicationMaster's pages send each visitor on to the ResourceManager's proxy, which knows nothing of a pool's
 * applications. So that filter is left out, unless there is Kerberos: then it is all that keeps strangers out.
 */
public final class WebFilters extends FilterInitializer {
  private WebFilters() {}

  /** Hadoop's web server calls this to make each of its filters. */
  public static Object newInstance(Class<?> type, Configuration conf) {
    boolean isNeedless =
        type.getSimpleName().equals("AmFilterInitializer") && !UserGroupInformation.isSecurityEnabled();
    return isNeedless ? new WebFilters() : ReflectionUtils.newInstance(type, conf);
  }

  @Override
  public void initFilter(FilterContainer container, Configuration conf) {}
}
