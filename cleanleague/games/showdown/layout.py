"""The sizes of an observation and of the actions. They are known without poke-env."""

FORMAT = "gen9randombattle"
TEAM_SIZE, MOVES, BENCH = 6, 4, 5

# Actions: the moves, the same moves after Terastallising, and the switches.
FIRST_TERA, FIRST_SWITCH, NUM_ACTIONS = MOVES, 2 * MOVES, 2 * MOVES + BENCH

# An observation: a block for each move, a block for each switch, and the state of the battle.
MOVE_FEATURES, SWITCH_FEATURES, BATTLE_FEATURES = 18, 7, 48
OBSERVATION_SIZE = MOVES * MOVE_FEATURES + BENCH * SWITCH_FEATURES + BATTLE_FEATURES
FEATURE_LIMIT = 4.0
COLOURS = ("#2f6fd0", "#d9482f")  # Of the seats, in a picture.
