package cleanleague;

import rts.GameState;
import rts.PhysicalGameState;
import rts.UnitAction;
import rts.UnitActionAssignment;
import rts.units.Unit;
import rts.units.UnitTypeTable;

/** The engine goes through every unit to tell whether one cell is free, and that is half of a scripted bot's time. */
final class QuickState extends GameState {
    private boolean[] taken; // Null when the state has changed since it was filled.

    QuickState(PhysicalGameState board, UnitTypeTable types) {
        super(board, types);
    }

    void noteChange() {
        taken = null;
    }

    @Override
    public boolean free(int x, int y) {
        if (!isOnBoard(x, y)) {
            return super.free(x, y);
        }
        if (taken == null) {
            taken = new boolean[pgs.getWidth() * pgs.getHeight()];
            for (Unit unit : getUnits()) {
                take(unit.getX(), unit.getY());
            }
            for (UnitActionAssignment busy : getUnitActions().values()) {
                int type = busy.action.getType(), direction = busy.action.getDirection();
                if ((type == UnitAction.TYPE_MOVE || type == UnitAction.TYPE_PRODUCE) && direction >= 0 && direction < 4) {
                    take(busy.unit.getX() + UnitAction.DIRECTION_OFFSET_X[direction],
                            busy.unit.getY() + UnitAction.DIRECTION_OFFSET_Y[direction]);
                }
            }
        }
        return !taken[y * pgs.getWidth() + x] && pgs.getTerrain(x, y) == PhysicalGameState.TERRAIN_NONE;
    }

    private void take(int x, int y) {
        if (isOnBoard(x, y)) {
            taken[y * pgs.getWidth() + x] = true;
        }
    }

    private boolean isOnBoard(int x, int y) {
        return x >= 0 && y >= 0 && x < pgs.getWidth() && y < pgs.getHeight();
    }
}
