package cleanleague;

import java.util.Objects;
import rts.GameState;
import rts.PhysicalGameState;
import rts.UnitActionAssignment;
import rts.units.Unit;
import rts.units.UnitType;

/**
 * A bot of the user's has spoilt its game.
 *
 * Bots follow units from tick to tick by identity, so they must be shown the real state and not a copy.
 */
public final class Foul extends RuntimeException {
    Foul(Object player, String what) {
        super(player.getClass().getName() + " " + what);
    }

    /** Of all that decides the game. The order of the units does not count, since a bot may sort them. */
    static long fingerprint(GameState state) {
        long sum = Objects.hash(state.getTime(), state.getPlayer(0).getResources(), state.getPlayer(1).getResources());
        for (Unit unit : state.getUnits()) {
            long place = unit.getID() << 16 | unit.getX() << 8 | unit.getY();
            sum += mixed(place, unit.getPlayer(), unit.getType().ID, unit.getHitPoints(), unit.getResources());
        }
        for (UnitActionAssignment busy : state.getUnitActions().values()) {
            sum += mixed(busy.unit.getID(), busy.time, busy.action.getType(), busy.action.getDirection());
        }
        for (UnitType type : state.getUnitTypeTable().getUnitTypes()) {
            sum += mixed(type.ID, type.cost, type.hp, type.minDamage, type.maxDamage, type.attackRange, type.produceTime,
                    type.moveTime, type.attackTime, type.harvestTime, type.returnTime, type.harvestAmount, type.sightRadius);
        }
        PhysicalGameState board = state.getPhysicalGameState();
        for (int y = 0; y < board.getHeight(); y++) {
            for (int x = 0; x < board.getWidth(); x++) {
                sum += board.getTerrain(x, y) == PhysicalGameState.TERRAIN_NONE ? 0 : mixed(x, y);
            }
        }
        return sum;
    }

    private static long mixed(long... numbers) {
        long hash = 1;
        for (long number : numbers) {
            hash = Long.rotateLeft((hash ^ number) * 0x9E3779B97F4A7C15L, 29);
        }
        return hash;
    }
}
