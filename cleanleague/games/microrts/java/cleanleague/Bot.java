package cleanleague;

import ai.core.AI;
import java.lang.reflect.Field;
import java.util.Random;
import java.util.concurrent.Callable;
import rts.GameState;
import rts.PlayerAction;
import rts.units.UnitTypeTable;

/** A bot, built for one game, with dice of its own. */
final class Bot {
    // Bots draw from these static generators. Swapping ours in keeps a game apart from the others in its batch.
    private static final Field[] SHARED_DICE = {field("util.Sampler", "generator"), field("java.util.Collections", "r")};

    // What the competition allows for a first look at the map.
    private static final long BRIEFING_MILLISECONDS = 1000;

    private final AI player;
    private final Random dice;
    private final boolean isUsers;
    String failure;

    Bot(Class<?> kind, UnitTypeTable types, long seed) throws ReflectiveOperationException {
        dice = new Random(seed);
        player = build(kind, types);
        isUsers = kind.getClassLoader() instanceof JarLoader;
        if (player instanceof ai.RandomBiasedSingleUnitAI) {
            field("ai.RandomBiasedSingleUnitAI", "r").set(player, dice);
        }
    }

    static AI build(Class<?> kind, UnitTypeTable types) throws ReflectiveOperationException {
        Watchdog.watch(kind.getName());
        try {
            AI built;
            try {
                built = (AI) kind.getConstructor(UnitTypeTable.class).newInstance(types);
            } catch (NoSuchMethodException takesNothing) {
                built = (AI) kind.getConstructor().newInstance();
            }
            built.reset();
            return built;
        } finally {
            Watchdog.watch(null);
        }
    }

    /** Only the user's bots get this call. The engine's were rated without it. */
    void brief(GameState view, GameState state) throws IllegalAccessException {
        if (isUsers) {
            askFairly(state, () -> {
                player.preGameAnalysis(view.clone(), BRIEFING_MILLISECONDS);
                return null;
            });
        }
    }

    PlayerAction choose(int seat, GameState view, GameState state) throws IllegalAccessException {
        if (!isUsers) {
            return ask(() -> player.getAction(seat, view));
        }
        PlayerAction orders = askFairly(state, () -> player.getAction(seat, view));
        if (orders.getActions().stream().anyMatch(each -> each.m_a == null || each.m_b == null || each.m_a.getPlayer() != seat)) {
            failure = "an order that is null, or not for a unit of its own";
            return new PlayerAction();
        }
        return orders;
    }

    void issue(PlayerAction orders, GameState state) {
        try {
            state.issueSafe(orders);
        } catch (RuntimeException | Error error) {
            if (isUsers && !(error instanceof OutOfMemoryError)) {
                throw new Foul(player, "gave orders that the engine cannot take (" + error + "). Mend its getAction");
            }
            throw error;
        }
    }

    private PlayerAction askFairly(GameState state, Callable<PlayerAction> question) throws IllegalAccessException {
        long before = Foul.fingerprint(state);
        PlayerAction orders = ask(question);
        if (Foul.fingerprint(state) != before) {
            throw new Foul(player, "changed the game that it was shown, at tick " + state.getTime()
                    + ". Let it change only a clone(), and neither the terrain nor the unit types");
        }
        return orders;
    }

    /** Several bots throw in positions that their authors did not foresee. They then give no orders on that tick. */
    private PlayerAction ask(Callable<PlayerAction> question) throws IllegalAccessException {
        for (Field shared : SHARED_DICE) {
            shared.set(null, dice);
        }
        Watchdog.watch(player.getClass().getName());
        try {
            PlayerAction orders = question.call();
            return orders == null ? new PlayerAction() : orders;
        } catch (OutOfMemoryError error) {
            throw error;
        } catch (Exception | Error error) { // The engine reports a bad search position with a bare Error.
            StackTraceElement[] frames = error.getStackTrace(); // Empty once the JIT has seen it thrown often.
            if (failure == null) {
                failure = isUsers && frames.length > 0 ? error + " at " + frames[0] : error.getClass().getName();
            }
            return new PlayerAction();
        } finally {
            Watchdog.watch(null);
        }
    }

    private static Field field(String className, String name) {
        try {
            Field field = Class.forName(className).getDeclaredField(name);
            field.setAccessible(true);
            return field;
        } catch (ReflectiveOperationException error) {
            throw new IllegalStateException(error);
        }
    }
}
