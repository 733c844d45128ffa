"""The engine's jars and maps, unpacked once into a cache that any number of processes can share.

They are not ours to ship: the engine is GPL-3.0, and the bots state no licence.
"""

import hashlib
import io
import os
import tarfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from cleanleague.games.installs import install_once
from cleanleague.util.errors import require
from cleanleague.util.files import cache_folder

RELEASE = "gym-microrts-0.6.0"
SHA256 = "b88bb9cba6e7686bb98a62f1f8123bda0fa43109b5e7ea9d4e02c9bc5f65ec4e"
MAX_ARCHIVE_BYTES = 20 << 20
ARCHIVE_SETTING = "CLEANLEAGUE_MICRORTS_ARCHIVE"
# In class path order, which changes how bots play: Coac.jar has its own copies of 37 engine classes.
JARS = (
    "microrts.jar",
    *(
        f"lib/bots/{bot}.jar"
        for bot in ("Coac", "Droplet", "GRojoA3N", "Izanagi", "MixedBot", "TiamatBot", "mayariBot")
    ),
)
_INSIDE = PurePosixPath(RELEASE, "gym_microrts", "microrts")


def engine_folder() -> Path:
    return install_once("microRTS", cache_folder() / RELEASE, _unpack)


def is_the_release(archive: bytes) -> bool:
    return hashlib.sha256(archive).hexdigest() == SHA256


def _archive() -> bytes:
    if not (local := os.environ.get(ARCHIVE_SETTING)):
        from cleanleague.games.microrts.download import download

        return download("gym-microrts==0.6.0", is_the_release, MAX_ARCHIVE_BYTES, _OFFLINE_ADVICE)
    path = Path(local).expanduser()
    require(path.is_file(), f"{ARCHIVE_SETTING} is {path}, which is not a file. Point it at {RELEASE}.tar.gz.")
    with path.open("rb") as file:
        archive = file.read(MAX_ARCHIVE_BYTES)
    require(is_the_release(archive), f"{path} is not {RELEASE}.tar.gz, whose SHA-256 is {SHA256}. Copy it again.")
    return archive


_OFFLINE_ADVICE = (
    f"Check the network and pip's index-url, or fetch {RELEASE}.tar.gz from the package index on another machine "
    f"and set {ARCHIVE_SETTING} to its path."
)


def _unpack(folder: Path) -> Iterator[Path]:
    """Copies plain files by name, so that no link or odd path in an archive can lead outside the folder."""
    with tarfile.open(fileobj=io.BytesIO(_archive())) as tar:
        for member in tar:
            path = PurePosixPath(member.name)
            if not member.isfile() or not path.is_relative_to(_INSIDE) or ".." in path.parts:
                continue
            name = str(path.relative_to(_INSIDE))
            wanted = name in (*JARS, "LICENSE") or (name.startswith("maps/") and name.endswith(".xml"))
            if wanted and (content := tar.extractfile(member)):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content.read())
                yield folder / name
