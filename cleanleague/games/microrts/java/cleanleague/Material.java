package cleanleague;

import rts.GameState;
import rts.units.Unit;
import rts.units.UnitType;

/** What the sides own, in resources. A resource is worth more at each step from a pile to a unit that can fight. */
final class Material {
    private static final double CARRIED = 0.25, IN_STOCK = 0.5;
    // As much as the stock that paid for it, so that building pays only through what the building makes.
    private static final double IN_BUILDING = IN_STOCK;

    private Material() {}

    /** Seat 0's. */
    static double lead(GameState state) {
        double lead = IN_STOCK * (state.getPlayer(0).getResources() - state.getPlayer(1).getResources());
        for (Unit unit : state.getUnits()) {
            if (unit.getPlayer() >= 0) {
                UnitType type = unit.getType();
                double health = (1 + Math.min(1.0, (double) unit.getHitPoints() / type.hp)) / 2;
                double worth = type.cost * health * (type.canMove ? 1 : IN_BUILDING) + CARRIED * unit.getResources();
                lead += unit.getPlayer() == 0 ? worth : -worth;
            }
        }
        return lead;
    }
}
