package cleanleague;

import java.io.OutputStream;
import java.io.PrintStream;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.DoubleBuffer;
import java.util.List;
import java.util.SplittableRandom;
import rts.units.UnitTypeTable;

/**
 * Steps many games in one call, through buffers that it shares with batch.py.
 *
 * The calls made at every step return nothing, since some JPype releases leak memory on each returned number.
 */
public final class Driver {
    static {
        // The bots chatter on both streams, and would bury the trainer's own output.
        System.setOut(new PrintStream(OutputStream.nullOutputStream()));
        System.setErr(System.out);
    }

    private final Match[] matches;
    private final boolean[] running;
    private final boolean fog;
    private final double[] weights;
    private final Rows rows;
    private final ByteBuffer actions;
    private final DoubleBuffer ready;
    private final DoubleBuffer finished;

    /** Every buffer has two rows for each game and one to spare. `ready` and `finished` start with their count. */
    public Driver(int numGames, boolean fog, double[] weights, ByteBuffer observations,
            ByteBuffer masks, ByteBuffer actions, ByteBuffer ready, ByteBuffer finished) {
        this.matches = new Match[numGames];
        this.running = new boolean[numGames];
        this.fog = fog;
        this.weights = weights;
        this.rows = new Rows(observations, masks, 2 * numGames + 1);
        this.actions = actions;
        this.ready = ready.order(ByteOrder.nativeOrder()).asDoubleBuffer();
        this.finished = finished.order(ByteOrder.nativeOrder()).asDoubleBuffer();
    }

    /** `bots` holds a class for each seat, or null. Where `callers` is set, the caller plays and the bot advises. */
    public void start(int game, Board board, Class<?>[] bots, boolean[] callers, boolean[] classic, boolean[] alert,
            long seed) throws Exception {
        UnitTypeTable types = new UnitTypeTable();
        SplittableRandom seeds = new SplittableRandom(seed);
        Match match = new Match(board, types, fog);
        for (int seat = 0; seat < 2; seat++) {
            if (callers[seat]) {
                match.sides[seat] = new Side(seat, board.turns[seat], classic[seat], alert[seat], weights);
            }
            if (bots[seat] != null) {
                match.bots[seat] = new Bot(bots[seat], types, seeds.nextLong());
                match.brief(seat);
            }
        }
        matches[game] = match;
        running[game] = true;
    }

    /** Run each game on to its next decision, for at most the given ticks. */
    public void advance(int ticksAllowed) throws IllegalAccessException {
        int numReady = 0, numFinished = 0;
        ready.position(1);
        finished.position(1);
        for (int game = 0; game < matches.length; game++) {
            if (!running[game]) {
                continue;
            }
            Match match = matches[game];
            match.advance(ticksAllowed);
            if (match.ended || match.cutOff) {
                running[game] = false;
                numFinished++;
                reportEnd(game, match);
            }
            for (int seat = 0; seat < 2; seat++) {
                if (match.mustChoose(seat)) {
                    Side side = match.sides[seat];
                    side.slots = rows.write(numReady++, match.state, seat, match.board.turns[seat], fog, side.choices);
                    ready.put(game).put(seat).put(side.reward).put(side.ticks);
                    side.reward = side.ticks = 0;
                }
            }
        }
        ready.put(0, numReady);
        finished.put(0, numFinished);
    }

    /** Write the advisers' actions for the rows of the last `advance`, where `takeActions` would read them. */
    public void advise() throws IllegalAccessException {
        int rowBytes = actions.capacity() / (2 * matches.length + 1);
        for (int row = 0; row < ready.get(0); row++) {
            Match match = matches[(int) ready.get(1 + 4 * row)];
            int seat = (int) ready.get(2 + 4 * row);
            if (match.mustChoose(seat) && match.bots[seat] != null) {
                match.sides[seat].writeAdvice(match.advice(seat), actions, row * rowBytes);
            }
        }
    }

    /** Read an action for each row of the last `advance`. */
    public void takeActions() {
        int rowBytes = actions.capacity() / (2 * matches.length + 1);
        for (int row = 0; row < ready.get(0); row++) {
            Match match = matches[(int) ready.get(1 + 4 * row)];
            int seat = (int) ready.get(2 + 4 * row);
            if (match.mustChoose(seat)) { // It need not, if its game has been started afresh since.
                match.sides[seat].takeActions(match.state, actions, row * rowBytes);
            }
        }
    }

    /** Write a seat's view into the spare row. It works until the game is started again. */
    public void look(int game, int seat, boolean seeAll) {
        Match match = matches[game];
        rows.write(2 * matches.length, match.state, seat, match.board.turns[seat], fog && !seeAll, List.of());
    }

    /** What first went wrong with a seat's bot in this game, or null. */
    public String failure(int game, int seat) {
        Bot bot = matches[game].bots[seat];
        return bot == null ? null : bot.failure;
    }

    private void reportEnd(int game, Match match) {
        finished.put(game).put(match.outcome()).put(match.state.getTime()).put(match.cutOff ? 1 : 0);
        for (int seat = 0; seat < 2; seat++) {
            Side side = match.sides[seat];
            double prize = weights[Side.WIN] * match.outcome() * (seat == 0 ? 1 : -1);
            finished.put(side == null ? prize : side.reward + prize).put(side == null ? 0 : side.ticks);
        }
    }
}
