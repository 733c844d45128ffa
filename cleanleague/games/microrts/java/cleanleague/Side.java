package cleanleague;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import rts.GameState;
import rts.PlayerAction;
import rts.ResourceUsage;
import rts.UnitAction;
import rts.UnitActionAssignment;
import rts.units.Unit;
import rts.units.UnitType;
import util.Pair;

/** A seat that the caller plays: which of its units must choose, their orders, and what those earn. */
final class Side {
    // Naps end on multiples of this, so that sleepers wake together and share one decision.
    private static final int NAP_TICKS = 10;
    private static final int ALERT_RADIUS = 4;
    // Places in the reward weights.
    static final int WIN = 0, RESOURCE = 1, WORKER = 2, BUILDING = 3, ATTACK = 4, COMBAT_UNIT = 5, MATERIAL = 6;

    private record Nap(int until, int kinds) {}

    final List<Choice> choices = new ArrayList<>();
    /** Where each choice's unit stands in the row that was last written. */
    int[] slots = {};
    double reward;
    int ticks;
    private final int seat;
    private final Turn turn;
    private final boolean classic;
    private final boolean alert;
    private final double[] weights;
    private Map<Unit, Nap> naps = new HashMap<>();
    private PlayerAction orders = new PlayerAction();

    Side(int seat, Turn turn, boolean classic, boolean alert, double[] weights) {
        this.seat = seat;
        this.turn = turn;
        this.classic = classic;
        this.alert = alert;
        this.weights = weights;
    }

    /** Find the units that must choose on this tick. Leaves `choices` empty if none has anything but waiting. */
    void survey(GameState state, boolean fog) {
        choices.clear();
        List<Unit> stirring = alert && !naps.isEmpty() ? enemiesWithNewOrders(state) : List.of();
        Map<Unit, Nap> stillAsleep = new HashMap<>();
        ResourceUsage reserved = null;
        boolean anyRealChoice = false;
        for (Unit unit : state.getUnits()) {
            if (unit.getPlayer() != seat || state.getActionAssignment(unit) != null) {
                continue;
            }
            Choice choice = new Choice(unit, unit.getUnitActions(state, 1));
            if (!classic && choice.options().size() > 1) {
                ResourceUsage taken = reserved = reserved == null ? state.getResourceUsage() : reserved;
                choice.options().removeIf(option -> !taken.consistentWith(option.resourceUsage(unit, state.pgs), state));
            }
            Nap nap = naps.get(unit);
            if (nap != null && state.getTime() < nap.until && (choice.kinds() & ~nap.kinds) == 0
                    && !notices(unit, stirring, fog)) {
                stillAsleep.put(unit, new Nap(nap.until, choice.kinds()));
            } else if (classic || choice.options().size() > 1) {
                choices.add(choice);
                anyRealChoice |= choice.options().size() > 1;
            }
        }
        naps = stillAsleep;
        if (!anyRealChoice) {
            choices.clear();
        }
        choices.sort(Comparator.comparingInt(choice -> turn.cell(choice.unit())));
    }

    /** A duel goes to whoever steps in a tick after the other, so an alert unit must be awake for that tick. */
    private List<Unit> enemiesWithNewOrders(GameState state) {
        List<Unit> enemies = new ArrayList<>();
        for (UnitActionAssignment busy : state.getUnitActions().values()) {
            if (busy.time == state.getTime() - 1 && busy.unit.getPlayer() != seat && busy.unit.getType().canMove
                    && busy.action.getType() != UnitAction.TYPE_NONE) {
                enemies.add(busy.unit);
            }
        }
        return enemies;
    }

    private static boolean notices(Unit sleeper, List<Unit> enemies, boolean fog) {
        int radius = fog ? sleeper.getType().sightRadius : ALERT_RADIUS;
        for (Unit enemy : enemies) {
            int dx = enemy.getX() - sleeper.getX(), dy = enemy.getY() - sleeper.getY();
            if (sleeper.getType().canMove && dx * dx + dy * dy <= radius * radius) {
                return true;
            }
        }
        return false;
    }

    /** `gain` is the change in seat 0's lead in material. */
    void payForLead(double gain) {
        reward += weights[MATERIAL] * (seat == 0 ? gain : -gain);
    }

    /**
     * Units choose at once, so two may want one cell or the last of the stock. The first in reading order gets
     * it, and the other chooses again on the next tick. A waiting unit needs no order: it simply stays idle.
     */
    void takeActions(GameState state, ByteBuffer actions, int start) {
        ResourceUsage reserved = state.getResourceUsage();
        for (int index = 0; index < choices.size(); index++) {
            Choice choice = choices.get(index);
            UnitAction order = choice.read(turn, actions, start + slots[index] * Choice.ACTION_BYTES);
            ResourceUsage needs = order.resourceUsage(choice.unit(), state.pgs);
            if (order.getType() == UnitAction.TYPE_NONE) {
                if (!classic) {
                    naps.put(choice.unit(), new Nap((state.getTime() / NAP_TICKS + 1) * NAP_TICKS, choice.kinds()));
                }
            } else if (reserved.consistentWith(needs, state)) {
                reserved.merge(needs);
                orders.addUnitAction(choice.unit(), order);
                reward += shaping(order);
            }
        }
        choices.clear();
    }

    /** A unit is left to wait if the bot has no order for it, or one outside its mask. */
    void writeAdvice(PlayerAction advice, ByteBuffer actions, int start) {
        for (int index = 0; index < choices.size(); index++) {
            Choice choice = choices.get(index);
            for (Pair<Unit, UnitAction> order : advice.getActions()) {
                // By number, since a bot may have ordered a copy of the unit.
                if (order.m_a.getID() == choice.unit().getID() && choice.options().contains(order.m_b)) {
                    choice.write(order.m_b, turn, actions, start + slots[index] * Choice.ACTION_BYTES);
                }
            }
        }
    }

    PlayerAction handOverOrders() {
        PlayerAction given = orders;
        orders = new PlayerAction();
        return given;
    }

    private double shaping(UnitAction order) {
        UnitType product = order.getUnitType();
        return switch (order.getType()) {
            case UnitAction.TYPE_HARVEST, UnitAction.TYPE_RETURN -> weights[RESOURCE];
            case UnitAction.TYPE_ATTACK_LOCATION -> weights[ATTACK];
            case UnitAction.TYPE_PRODUCE -> weights[product.canHarvest ? WORKER : product.canMove ? COMBAT_UNIT : BUILDING];
            default -> 0;
        };
    }
}
