package cleanleague;

import rts.units.Unit;

/** Between the engine's coordinates and one seat's. Flips undo themselves, so each method works both ways. */
record Turn(int width, int height, boolean flipX, boolean flipY) {
    /** Targets are numbered over the square of cells within this distance of a unit. */
    static final int REACH = 3;
    static final int SPAN = 2 * REACH + 1;

    int x(int x) {
        return flipX ? width - 1 - x : x;
    }

    int y(int y) {
        return flipY ? height - 1 - y : y;
    }

    int cell(int x, int y) {
        return y(y) * width + x(x);
    }

    int cell(Unit unit) {
        return cell(unit.getX(), unit.getY());
    }

    /** Up, right, down and left are 0 to 3. */
    int direction(int direction) {
        return (direction % 2 == 0 ? flipY : flipX) ? direction ^ 2 : direction;
    }

    int target(int dx, int dy) {
        return ((flipY ? -dy : dy) + REACH) * SPAN + (flipX ? -dx : dx) + REACH;
    }
}
