"""The largest inputs that are taken. They lie well above real use, so that a slip or a hostile file fails quickly."""

MAX_CHECKPOINT_BYTES = 1 << 30
MAX_CSV_BYTES = 1 << 30
MAX_CONFIG_BYTES = 1 << 20  # config.json, and a checkpoint's metadata.
MAX_LAYERS = 16
MAX_PARAMETERS = 100_000_000
MAX_ACTION_REPEAT = 1_000_000
MAX_PLAYERS = 100_000
MAX_CROSS_PLAY_PLAYERS = 1_000
MAX_LEARNERS = 1_000
MAX_ENVS = 1_000_000
MAX_PROCESSES = 1_024  # Or threads.
MAX_TIMEOUT_SECONDS = 100_000_000  # Gloo counts nanoseconds, and would overflow.
MAX_MAPPED_INPUTS = 512
MAX_SIMULATIONS = 1_000_000  # For one move.
MAX_SEATS, MAX_TEAMS = 1_000, 10  # Ten teams can be split between two players in 126 ways.
