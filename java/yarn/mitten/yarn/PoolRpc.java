package mitten.yarn;

import java.io.Closeable;
import java.io.IOException;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.net.InetSocketAddress;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.ipc.Server;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.security.token.SecretManager;
import org.apache.hadoop.security.token.TokenIdentifier;
import org.apache.hadoop.yarn.api.ApplicationClientProtocol;
import org.apache.hadoop.yarn.api.ApplicationMasterProtocol;
import org.apache.hadoop.yarn.api.ContainerManagementProtocol;
import org.apache.hadoop.yarn.exceptions.YarnException;
import org.apache.hadoop.yarn.exceptions.YarnRuntimeException;
import org.apache.hadoop.yarn.ipc.HadoopYarnProtoRPC;

/**
 * The value of `yarn.ipc.rpc.class` under `mitten with`. It answers YARN's three protocols from a pool, and leaves all
 * others to Hadoop.
 */
@SuppressWarnings("rawtypes")
public final class PoolRpc extends HadoopYarnProtoRPC {
  private static Rooms rooms;

  @Override
  public Object getProxy(Class protocol, InetSocketAddress address, Configuration conf) {
    try {
      if (protocol == ApplicationClientProtocol.class) {
        // HiveServer2 makes each session's client as that session's user, and may later call it as another.
        return standIn(protocol, new ClientProtocol(Site.get(), conf, UserGroupInformation.getCurrentUser()));
      } else if (protocol == ApplicationMasterProtocol.class) {
        return standIn(protocol, new MasterProtocol(rooms(conf)));
      } else if (protocol == ContainerManagementProtocol.class) {
        return standIn(protocol, new NodeProtocol(rooms(conf), conf));
      }
    } catch (IOException error) {
      throw new YarnRuntimeException(error);
    }
    return super.getProxy(protocol, address, conf);
  }

  @Override
  public void stopProxy(Object proxy, Configuration conf) {
    if (!(proxy instanceof StandIn)) {
      super.stopProxy(proxy, conf);
    }
  }

  @Override
  public Server getServer(Class protocol, Object instance, InetSocketAddress address, Configuration conf,
      SecretManager<? extends TokenIdentifier> secrets, int handlers, String portRange) {
    Object served = ClientCalls.watchIfMapReduce(protocol, instance);
    return super.getServer(protocol, served, address, conf, secrets, handlers, portRange);
  }

  /** Forgets the container that has ended, in a JVM that goes on to another. */
  public static synchronized void endContainer() {
    if (rooms != null) {
      rooms.close();
    }
    rooms = null;
    Site.forget();
  }

  private static synchronized Rooms rooms(Configuration conf) throws IOException {
    if (rooms == null) {
      rooms = new Rooms(Site.ofThisContainer(), conf);
    }
    return rooms;
  }

  /** A stand-in can be closed, since Hadoop closes a proxy that it is done with. */
  public interface StandIn extends Closeable {}

  /** The protocols grow with each release of Hadoop, so the target has only the methods that it implements. */
  private static Object standIn(Class<?> protocol, Object target) {
    Class<?>[] types = {protocol, StandIn.class};
    return Proxy.newProxyInstance(PoolRpc.class.getClassLoader(), types, (proxy, call, arguments) -> {
      if (call.getName().equals("close")) {
        return null;
      }
      try {
        Method method = target.getClass().getMethod(call.getName(), call.getParameterTypes());
        return method.invoke(target, arguments);
      } catch (NoSuchMethodException missing) {
        throw new YarnException("Mitten does not implement " + protocol.getSimpleName() + "." + call.getName()
            + ": run this program without `mitten with`");
      } catch (InvocationTargetException error) {
        // The pool has been waited for already, and Hadoop would try a failed connection again for a long time.
        throw error.getCause() instanceof IOException ? new YarnException(error.getCause()) : error.getCause();
      }
    });
  }
}
