package cleanleague;

import rts.PhysicalGameState;
import rts.Player;
import rts.units.Unit;
import rts.units.UnitTypeTable;

/** A map, already read and checked by maps.py, and how seat 1 must turn it to see it as seat 0 does. */
public final class Board {
    final int width;
    final int height;
    final int maxTicks;
    final Turn[] turns;
    private final int[] walls;
    private final int[] stocks;
    private final int[][] units;

    /** Each unit is its id, type, player, x, y, resources and hit points. */
    public Board(int width, int height, boolean flipX, boolean flipY, int[] walls, int[] stocks, int[][] units,
            int maxTicks) {
        this.width = width;
        this.height = height;
        this.maxTicks = maxTicks;
        this.turns = new Turn[] {new Turn(width, height, false, false), new Turn(width, height, flipX, flipY)};
        this.walls = walls;
        this.stocks = stocks;
        this.units = units;
    }

    PhysicalGameState setUp(UnitTypeTable types) {
        PhysicalGameState state = new PhysicalGameState(width, height);
        state.setTerrain(walls.clone());
        state.addPlayer(new Player(0, stocks[0]));
        state.addPlayer(new Player(1, stocks[1]));
        for (int[] fields : units) {
            Unit unit = new Unit(fields[0], fields[2], types.getUnitType(fields[1]), fields[3], fields[4], fields[5]);
            unit.setHitPoints(fields[6]);
            state.addUnit(unit);
        }
        return state.clone(); // Only a clone has the position cache that a tick needs.
    }
}
