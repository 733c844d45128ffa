"""Where the games keep the engines that they fetch."""

import os
from pathlib import Path

import platformdirs

CACHE_SETTING = "CLEANLEAGUE_CACHE"


def cache_folder() -> Path:
    return Path(os.environ.get(CACHE_SETTING) or platformdirs.user_cache_dir("cleanleague")).expanduser().absolute()
