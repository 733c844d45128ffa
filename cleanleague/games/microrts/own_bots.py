"""The user's Java bots, named as `bots.jar:ai.my.Bot`."""

import functools
import hashlib
import io
import re
import zipfile
import zlib
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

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


def _files_in(jar: bytes) -> dict[str, bytes]:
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
        files = _files_in(jar := path.read_bytes())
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


# Bots keep things in static fields, so each game that is running has a copy of the classes to itself.
idle_classes: defaultdict[OwnBot, list[Any]] = defaultdict(list)


@functools.cache
def _java_files(jar: bytes) -> Any:
    import jpype

    from cleanleague.games.microrts.jvm import java_class

    files = java_class("java.util.HashMap")()
    for name, content in _files_in(jar).items():
        files.put(name, jpype.JArray(jpype.JByte)(content))
    return files


def borrow_class(bot: OwnBot) -> Any:
    """Put it back into `idle_classes` after its game, since a new copy starts out uncompiled and slow."""
    from cleanleague.games.microrts.jvm import java_class

    if idle_classes[bot]:
        return idle_classes[bot].pop()
    return java_class("cleanleague.JarLoader")(_java_files(bot.jar)).loadClass(bot.class_name)


def is_timed(bot: OwnBot) -> bool:
    """Builds the bot, and so finds whatever would keep it from playing."""
    import jpype

    from cleanleague.games.microrts.jvm import java_class

    try:
        idle_classes[bot].append(kind := borrow_class(bot))
        require(
            java_class("ai.core.AI").class_.isAssignableFrom(kind),
            f"{bot.class_name} is not a bot. Name a class that extends ai.core.AI.",
        )
        return bool(java_class("cleanleague.JarLoader").isTimed(kind))
    except jpype.JException as error:
        is_wrapped = isinstance(error, java_class("java.lang.reflect.InvocationTargetException"))
        cause = error.getCause() if is_wrapped else error
        advice = {
            "UnsupportedClassVersionError": "Compile it with javac --release 17.",
            "NoClassDefFoundError": "Put the classes that it needs into the same jar.",
            **dict.fromkeys(
                ("NoSuchMethodException", "IllegalAccessException", "InstantiationException"),
                "It must be a public class, with a public constructor that takes a UnitTypeTable or nothing.",
            ),
        }.get(str(cause.getClass().getSimpleName()), "Mend it, or leave it out.")
        raise UserError(f"{bot.class_name} cannot be built ({cause.toString()}). {advice}") from None
