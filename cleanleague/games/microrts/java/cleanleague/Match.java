package cleanleague;

import rts.GameState;
import rts.PartiallyObservableGameState;
import rts.PlayerAction;
import rts.units.Unit;
import rts.units.UnitTypeTable;

/** One game. Each seat has a bot, or a side that the caller plays, or both: then the bot only advises. */
final class Match {
    final Board board;
    final QuickState state;
    final Bot[] bots = new Bot[2];
    final Side[] sides = new Side[2];
    boolean ended;
    boolean cutOff;
    private final boolean fog;
    private boolean surveyed;
    private double lead;
    // The engine numbers units with one counter for the process, and bots break ties by those numbers.
    private long nextUnitId;

    Match(Board board, UnitTypeTable types, boolean fog) {
        this.board = board;
        this.fog = fog;
        long outside = Unit.next_ID;
        Unit.next_ID = 0;
        state = new QuickState(board.setUp(types), types);
        nextUnitId = Unit.next_ID;
        Unit.next_ID = outside;
        lead = Material.lead(state);
    }

    /** Play on until a side must choose, the game is over, or the ticks allowed for this call are used. */
    void advance(int ticksAllowed) throws IllegalAccessException {
        long outside = Unit.next_ID;
        Unit.next_ID = nextUnitId;
        try {
            for (int ticks = 0; ticks < ticksAllowed && !ended && !cutOff && !mustChoose(0) && !mustChoose(1); ticks++) {
                if (surveyed) {
                    tick();
                }
                for (Side side : sides) {
                    if (side != null && !ended && !cutOff) {
                        side.survey(state, fog);
                    }
                }
                surveyed = true;
            }
        } finally {
            nextUnitId = Unit.next_ID;
            Unit.next_ID = outside;
        }
    }

    PlayerAction advice(int seat) throws IllegalAccessException {
        long outside = Unit.next_ID;
        Unit.next_ID = nextUnitId; // A search bot makes units in its look-ahead.
        try {
            return askBot(seat);
        } finally {
            Unit.next_ID = outside;
        }
    }

    void brief(int seat) throws IllegalAccessException {
        bots[seat].brief(viewOf(seat), state);
    }

    private PlayerAction askBot(int seat) throws IllegalAccessException {
        return bots[seat].choose(seat, viewOf(seat), state);
    }

    private GameState viewOf(int seat) {
        return fog ? new PartiallyObservableGameState(state, seat) : state;
    }

    boolean mustChoose(int seat) {
        return sides[seat] != null && !sides[seat].choices.isEmpty();
    }

    /** For seat 0. Running out of time is a draw, and so is losing the last units on the same tick. */
    int outcome() {
        return !ended || state.winner() < 0 ? 0 : state.winner() == 0 ? 1 : -1;
    }

    /** Both seats choose before either's orders are issued, so a race for a cell cancels both, whoever plays. */
    private void tick() throws IllegalAccessException {
        PlayerAction[] orders = new PlayerAction[2];
        for (int seat = 0; seat < 2; seat++) {
            if (sides[seat] != null) {
                orders[seat] = sides[seat].handOverOrders();
                sides[seat].ticks++;
            } else {
                orders[seat] = askBot(seat);
            }
        }
        for (int seat = 0; seat < 2; seat++) {
            if (sides[seat] != null) {
                state.issue(orders[seat]); // A side's orders come from the engine's own list of legal ones.
            } else if (!orders[seat].isEmpty()) {
                bots[seat].issue(orders[seat], state);
            }
        }
        ended = state.cycle();
        state.noteChange();
        cutOff = !ended && state.getTime() >= board.maxTicks;
        double before = lead;
        lead = Material.lead(state);
        for (Side side : sides) {
            if (side != null) {
                side.payForLead(lead - before);
            }
        }
    }
}
