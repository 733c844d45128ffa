package cleanleague;

import java.nio.ByteBuffer;
import java.util.List;
import rts.UnitAction;
import rts.units.Unit;

/** What one idle unit may do now, and its translation to a mask and from an action. See layout.py. */
record Choice(Unit unit, List<UnitAction> options) {
    static final int MASK_BYTES = 10;
    static final int ACTION_BYTES = 7;
    // The first flag of each part of an action: type, four directions, product and target.
    private static final int[] FIRST_FLAG = {0, 6, 10, 14, 18, 22, 29};
    private static final int PRODUCT = 5;
    private static final int TARGET = 6;

    /** A bit for each type of action, and one for each product. */
    int kinds() {
        int kinds = 0;
        for (UnitAction option : options) {
            kinds |= 1 << option.getType();
            if (option.getType() == UnitAction.TYPE_PRODUCE) {
                kinds |= 1 << (UnitAction.NUMBER_OF_ACTION_TYPES + option.getUnitType().ID);
            }
        }
        return kinds;
    }

    void writeMask(Turn turn, byte[] mask, int start) {
        for (UnitAction option : options) {
            for (int part = 0; part < ACTION_BYTES; part++) {
                int value = part(option, part, turn);
                if (value >= 0) {
                    int flag = FIRST_FLAG[part] + value;
                    mask[start + flag / 8] |= (byte) (1 << flag % 8);
                }
            }
        }
    }

    void write(UnitAction option, Turn turn, ByteBuffer actions, int start) {
        for (int part = 0; part < ACTION_BYTES; part++) {
            actions.put(start + part, (byte) Math.max(0, part(option, part, turn)));
        }
    }

    /** The option that an action names. Parts that its type does not use may hold anything. */
    UnitAction read(Turn turn, ByteBuffer actions, int start) {
        for (UnitAction option : options) {
            boolean same = true;
            for (int part = 0; same && part < ACTION_BYTES; part++) {
                int value = part(option, part, turn);
                same = value < 0 || value == actions.get(start + part);
            }
            if (same) {
                return option;
            }
        }
        throw new IllegalArgumentException("The action for " + unit + " is outside its mask.");
    }

    /** One of an option's seven parts, or -1 if its type has no use for that part. */
    private int part(UnitAction option, int part, Turn turn) {
        int type = option.getType();
        return switch (part) {
            case 0 -> type;
            case PRODUCT -> type == UnitAction.TYPE_PRODUCE ? option.getUnitType().ID : -1;
            case TARGET -> type == UnitAction.TYPE_ATTACK_LOCATION ? Rows.target(unit, option, turn) : -1;
            default -> type == part ? turn.direction(option.getDirection()) : -1;
        };
    }
}
