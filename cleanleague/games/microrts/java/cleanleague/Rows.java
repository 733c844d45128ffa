package cleanleague;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import rts.GameState;
import rts.UnitAction;
import rts.UnitActionAssignment;
import rts.units.Unit;

/** Writes observations and masks into the buffers that Python reads. layout.py describes the bytes. */
final class Rows {
    private static final int HEADER_BYTES = 8;
    private static final int UNIT_BYTES = 10;
    private static final int CLOCK_TICKS = 32;
    private static final byte HIDDEN = 2;

    private final ByteBuffer observations;
    private final ByteBuffer masks;
    private final byte[] obs;
    private final byte[] mask;
    private int end;

    Rows(ByteBuffer observations, ByteBuffer masks, int numRows) {
        this.observations = observations;
        this.masks = masks;
        obs = new byte[observations.capacity() / numRows];
        mask = new byte[masks.capacity() / numRows];
    }

    /** Returns the place of each choice's unit in the row's list of units. */
    int[] write(int row, GameState state, int seat, Turn turn, boolean fog, List<Choice> choices) {
        Arrays.fill(obs, (byte) 0);
        Arrays.fill(mask, (byte) 0);
        writeCells(state, seat, turn, fog);
        List<Unit> units = new ArrayList<>(state.getUnits());
        units.removeIf(unit -> (obs[HEADER_BYTES + turn.cell(unit)] & HIDDEN) != 0);
        units.sort(Comparator.comparingInt(turn::cell));

        int stock = state.getPlayer(seat).getResources();
        int unspent = stock - state.getResourceUsage().getResourcesUsed(seat);
        int enemyStock = fog ? 0 : state.getPlayer(1 - seat).getResources();
        end = 0;
        put(turn.width(), turn.height(), stock, unspent, enemyStock, state.getTime() / CLOCK_TICKS);
        put(units.size() % 256, units.size() / 256);
        end += turn.width() * turn.height();
        int[] slots = new int[choices.size()];
        int next = 0;
        for (int slot = 0; slot < units.size(); slot++) {
            writeUnit(state, seat, turn, units.get(slot));
            if (next < slots.length && choices.get(next).unit() == units.get(slot)) { // Both are in reading order.
                choices.get(next).writeMask(turn, mask, slot * Choice.MASK_BYTES);
                slots[next++] = slot;
            }
        }
        observations.put(row * obs.length, obs);
        masks.put(row * mask.length, mask);
        return slots;
    }

    /** The cell that an action is aimed at, numbered as attacks are. */
    static int target(Unit unit, UnitAction action, Turn turn) {
        if (action.getType() == UnitAction.TYPE_NONE) {
            return turn.target(0, 0);
        }
        if (action.getType() == UnitAction.TYPE_ATTACK_LOCATION) {
            return turn.target(action.getLocationX() - unit.getX(), action.getLocationY() - unit.getY());
        }
        int direction = action.getDirection();
        return turn.target(UnitAction.DIRECTION_OFFSET_X[direction], UnitAction.DIRECTION_OFFSET_Y[direction]);
    }

    private void writeCells(GameState state, int seat, Turn turn, boolean fog) {
        for (int y = 0; y < turn.height(); y++) {
            for (int x = 0; x < turn.width(); x++) {
                obs[HEADER_BYTES + turn.cell(x, y)] = (byte) (state.pgs.getTerrain(x, y) | (fog ? HIDDEN : 0));
            }
        }
        for (Unit unit : state.getUnits()) {
            if (fog && unit.getPlayer() == seat) {
                reveal(unit, turn);
            }
        }
    }

    private void reveal(Unit unit, Turn turn) {
        int sight = unit.getType().sightRadius;
        for (int y = Math.max(0, unit.getY() - sight); y <= Math.min(turn.height() - 1, unit.getY() + sight); y++) {
            for (int x = Math.max(0, unit.getX() - sight); x <= Math.min(turn.width() - 1, unit.getX() + sight); x++) {
                int dx = x - unit.getX(), dy = y - unit.getY();
                if (dx * dx + dy * dy <= sight * sight) {
                    obs[HEADER_BYTES + turn.cell(x, y)] &= ~HIDDEN;
                }
            }
        }
    }

    private void writeUnit(GameState state, int seat, Turn turn, Unit unit) {
        int owner = unit.getPlayer() < 0 ? 0 : unit.getPlayer() == seat ? 1 : 2;
        put(turn.x(unit.getX()), turn.y(unit.getY()), owner, unit.getType().ID, unit.getHitPoints(), unit.getResources());
        UnitActionAssignment busy = state.getActionAssignment(unit);
        if (busy == null) {
            put(UnitAction.TYPE_NONE, turn.target(0, 0), 0, 0);
            return;
        }
        UnitAction action = busy.action;
        int product = action.getType() == UnitAction.TYPE_PRODUCE ? action.getUnitType().ID : 0;
        put(action.getType(), target(unit, action, turn), product, busy.time + action.ETA(unit) - state.getTime());
    }

    private void put(int... values) {
        for (int value : values) {
            obs[end++] = (byte) Math.max(0, Math.min(value, 255));
        }
    }
}
