package cleanleague;

import ai.core.AIWithComputationBudget;
import java.io.ByteArrayInputStream;
import java.io.InputStream;
import java.net.MalformedURLException;
import java.net.URL;
import java.net.URLConnection;
import java.net.URLStreamHandler;
import java.util.Collections;
import java.util.Enumeration;
import java.util.List;
import java.util.Map;
import rts.units.UnitTypeTable;

/**
 * Loads the classes of one jar of the user's, from memory.
 *
 * The jar's own classes come first, or an edited copy of a built-in bot would silently play as the original.
 */
public final class JarLoader extends ClassLoader {
    // The driver and the bot must agree on these, though many jars bundle a copy of the engine.
    private static final List<String> SHARED = List.of("rts.", "ai.core.", "util.", "org.jdom.", "java.");

    private final Map<String, byte[]> files;

    /** `files` are the jar's, by their paths in it. */
    public JarLoader(Map<String, byte[]> files) {
        super(JarLoader.class.getClassLoader());
        this.files = files;
    }

    /** Builds the bot once, and says whether it thinks by the clock. */
    public static boolean isTimed(Class<?> kind) throws ReflectiveOperationException {
        return Bot.build(kind, new UnitTypeTable()) instanceof AIWithComputationBudget bot && bot.getTimeBudget() > 0;
    }

    @Override
    protected synchronized Class<?> loadClass(String name, boolean resolve) throws ClassNotFoundException {
        String path = name.replace('.', '/') + ".class";
        byte[] code = files.get(path);
        if (code == null || SHARED.stream().anyMatch(name::startsWith) && getParent().getResource(path) != null) {
            return super.loadClass(name, resolve);
        }
        Class<?> loaded = findLoadedClass(name);
        return loaded == null ? defineClass(name, code, 0, code.length) : loaded;
    }

    @Override
    public URL getResource(String path) {
        return files.containsKey(path) ? findResource(path) : super.getResource(path);
    }

    @Override
    protected Enumeration<URL> findResources(String path) {
        return Collections.enumeration(files.containsKey(path) ? List.of(findResource(path)) : List.of());
    }

    @Override
    protected URL findResource(String path) {
        URLStreamHandler reader = new URLStreamHandler() {
            @Override
            protected URLConnection openConnection(URL url) {
                return new URLConnection(url) {
                    @Override
                    public void connect() {}

                    @Override
                    public InputStream getInputStream() {
                        return new ByteArrayInputStream(files.get(path));
                    }
                };
            }
        };
        try {
            return files.containsKey(path) ? new URL("memory", "", -1, "/" + path, reader) : null;
        } catch (MalformedURLException error) {
            throw new IllegalStateException(error);
        }
    }
}
