"""The user's Java bots, named as `bots.jar:ai.my.Bot`."""

import hashlib
import io
import re
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path

from cleanleague.games.microrts.engine import JARS, engine_folder
from cleanleague.util.errors import UserError, did_you_mean, require

MAX_JAR_BYTES = 500 << 20  # Unpacked.
EXAMPLE = "bots.jar:ai.my.Bot"


def is_jar_word(word: str) -> bool:
    return bool(re.search(r"\.jar(:[^:/\\]*|:[\w/.$]*)?$", word, re.IGNORECASE))


@dataclass(frozen=True)
class OwnBot:
    """It holds the jar itself, so that every worker plays the same code, also if the file is rebuilt meanwhile."""

    class_name: str
    digest: str
    jar: bytes = field(repr=False, compare=False)

    @property
    def name(self) -> str:
        return self.class_name.rpartition(".")[2]

    @property
    def key(self) -> str:
        return f"{self.class_name}@{self.digest}"


def files_in(jar: bytes) -> dict[str, bytes]:
    with zipfile.ZipFile(io.BytesIO(jar)) as archive:
        if sum(each.file_size for each in archive.infolist()) > MAX_JAR_BYTES:
            raise zipfile.BadZipFile(f"it unpacks to more than {MAX_JAR_BYTES >> 20} MB")
        return {each.filename: archive.read(each) for each in archive.infolist() if not each.is_dir()}


def read_own_bot(word: str) -> OwnBot:
    """It runs none of the jar's code. The jar is a file, or else one of the engine's."""
    place, _, class_name = word.rpartition(":")
    require(place.lower().endswith(".jar") and class_name, f"{word} names no class. Write it as in {EXAMPLE}.")
    path = Path(place).expanduser()
    if not path.exists() and place == JARS[0]:
        path = engine_folder() / place
    require(path.is_file(), f"There is no file at {place}. Name a bot as in {EXAMPLE}, with the path of its jar.")
    try:
        files = files_in(jar := path.read_bytes())
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
        raise UserError(f"{place} cannot be read as a jar ({error}). Build or copy it again.") from None
    classes = [name.removesuffix(".class").replace("/", ".") for name in files if name.endswith(".class")]
    if class_name not in classes:
        in_packages = [name for name in classes if name.endswith(f".{class_name}")]
        hint = f" Did you mean {in_packages[0]}?" if in_packages else did_you_mean(class_name, classes)
        raise UserError(f"{place} has no class {class_name}.{hint or f' Give its full name, as in {EXAMPLE}.'}")
    # A jar's dates and manifest change with every build, and leave the bot as it was.
    contents = [
        (name, hashlib.sha256(files[name]).digest()) for name in sorted(files) if not name.startswith("META-INF/")
    ]
    return OwnBot(class_name, hashlib.sha256(repr(contents).encode()).hexdigest()[:16], jar)
