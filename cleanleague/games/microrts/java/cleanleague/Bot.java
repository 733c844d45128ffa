package cleanleague;

import ai.core.AI;
import java.lang.reflect.Field;
import java.util.Random;
import rts.GameState;
import rts.PlayerAction;
import rts.units.UnitTypeTable;

/** One of the engine's bots, built for one game, with dice of its own. */
final class Bot {
    // Bots draw from these static generators. Swapping ours in keeps a game apart from the others in its batch.
    private static final Field[] SHARED_DICE = {field("util.Sampler", "generator"), field("java.util.Collections", "r")};

    private final AI player;
    private final Random dice;
    String failure;

    Bot(String className, UnitTypeTable types, long seed) throws ReflectiveOperationException {
        Class<? extends AI> kind = Class.forName(className).asSubclass(AI.class);
        dice = new Random(seed);
        AI built;
        try {
            built = kind.getConstructor(UnitTypeTable.class).newInstance(types);
        } catch (NoSuchMethodException takesNothing) {
            built = kind.getConstructor().newInstance();
        }
        player = built;
        if (player instanceof ai.RandomBiasedSingleUnitAI) {
            field(className, "r").set(player, dice);
        }
        player.reset();
    }

    /** Several bots throw in positions that their authors did not foresee. They then give no orders on that tick. */
    PlayerAction choose(int seat, GameState view) throws IllegalAccessException {
        for (Field shared : SHARED_DICE) {
            shared.set(null, dice);
        }
        Watchdog.watch(player.getClass().getName());
        try {
            PlayerAction orders = player.getAction(seat, view);
            return orders == null ? new PlayerAction() : orders;
        } catch (OutOfMemoryError error) {
            throw error;
        } catch (Exception | Error error) { // The engine reports a bad search position with a bare Error.
            failure = error.toString();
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
