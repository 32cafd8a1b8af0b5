package mitten.spark;

import java.lang.instrument.ClassFileTransformer;
import java.lang.instrument.Instrumentation;
import java.lang.instrument.UnmodifiableClassException;
import java.security.ProtectionDomain;
import java.util.Properties;
import java.util.function.IntConsumer;
import org.apache.xbean.asm9.ClassReader;
import org.apache.xbean.asm9.ClassVisitor;
import org.apache.xbean.asm9.ClassWriter;
import org.apache.xbean.asm9.MethodVisitor;
import org.apache.xbean.asm9.Opcodes;

/** Lets the add-on hear of `System.exit` and its code, which Java tells no shutdown hook. */
public final class Agent implements IntConsumer {
  /** The system properties before Spark has set any. */
  private static Properties firstProperties;
  private static Instrumentation instrumentation;
  private static volatile IntConsumer listener = code -> {};

  /** The JVM calls it before `main`. */
  public static void premain(String options, Instrumentation given) {
    firstProperties = (Properties) System.getProperties().clone();
    instrumentation = given;
  }

  /** The patched `Runtime.exit` makes an instance by reflection, since it can name no class of the add-on. */
  public Agent() {}

  public static Properties firstProperties() {
    return firstProperties;
  }

  /** Returns null if the JVM was started without this agent. */
  static Instrumentation instrumentation() {
    return instrumentation;
  }

  /** From now on, a thread that asks the JVM to exit first calls `onExit`. It must be called only once. */
  public static void listen(IntConsumer onExit) throws UnmodifiableClassException {
    listener = onExit;
    ClassFileTransformer transformer = new ClassFileTransformer() {
      @Override
      public byte[] transform(ClassLoader loader, String name, Class<?> old, ProtectionDomain domain, byte[] bytes) {
        return old == Runtime.class ? patch(bytes) : null;
      }
    };
    instrumentation.addTransformer(transformer, true);
    instrumentation.retransformClasses(Runtime.class);
    instrumentation.removeTransformer(transformer);
  }

  @Override
  public void accept(int code) {
    listener.accept(code);
  }

  private static byte[] patch(byte[] runtime) {
    ClassWriter writer = new ClassWriter(ClassWriter.COMPUTE_MAXS);
    new ClassReader(runtime).accept(new ClassVisitor(Opcodes.ASM9, writer) {
      @Override
      public MethodVisitor visitMethod(int access, String name, String type, String signature, String[] thrown) {
        MethodVisitor method = super.visitMethod(access, name, type, signature, thrown);
        return !name.equals("exit") ? method : new MethodVisitor(Opcodes.ASM9, method) {
          @Override
          public void visitCode() {
            super.visitCode();
            callThisAgent(method);
          }
        };
      }
    }, 0);
    return writer.toByteArray();
  }

  /** `((IntConsumer) ClassLoader.getSystemClassLoader().loadClass(AGENT).newInstance()).accept(code)` */
  private static void callThisAgent(MethodVisitor method) {
    String loader = "java/lang/ClassLoader";
    String consumer = "java/util/function/IntConsumer";
    method.visitMethodInsn(Opcodes.INVOKESTATIC, loader, "getSystemClassLoader", "()L" + loader + ";", false);
    method.visitLdcInsn(Agent.class.getName());
    method.visitMethodInsn(Opcodes.INVOKEVIRTUAL, loader, "loadClass", "(Ljava/lang/String;)Ljava/lang/Class;", false);
    method.visitMethodInsn(Opcodes.INVOKEVIRTUAL, "java/lang/Class", "newInstance", "()Ljava/lang/Object;", false);
    method.visitTypeInsn(Opcodes.CHECKCAST, consumer);
    method.visitVarInsn(Opcodes.ILOAD, 1);
    method.visitMethodInsn(Opcodes.INVOKEINTERFACE, consumer, "accept", "(I)V", true);
  }
}
