package cleanleague;

import java.io.FileDescriptor;
import java.io.FileOutputStream;
import java.io.PrintStream;
import java.util.Timer;
import java.util.TimerTask;

/** Ends the process when a bot never answers. Java cannot stop a thread, and Python cannot hear Ctrl-C meanwhile. */
final class Watchdog extends TimerTask {
    private static final int SECONDS_ALLOWED = Integer.getInteger("cleanleague.botSeconds", 60);
    private static volatile String thinker;
    // Counted by the timer, not read from a clock, so that suspending the process does not set it off.
    private static volatile int seconds;

    static {
        new Timer("bot watchdog", true).schedule(new Watchdog(), 1000, 1000);
    }

    /** Null when no bot is thinking. */
    static void watch(String bot) {
        seconds = 0;
        thinker = bot;
    }

    @Override
    public void run() {
        String bot = thinker;
        if (bot != null && ++seconds > SECONDS_ALLOWED) {
            new PrintStream(new FileOutputStream(FileDescriptor.err), true).println(
                    "Error: the bot " + bot + " has not answered for " + SECONDS_ALLOWED + " s, and cannot be stopped. "
                            + "What was saved so far is intact. Carry on without it in --bots, or on another map.");
            Runtime.getRuntime().halt(1);
        }
    }
}
