"""Compiles microRTS's java/ into driver.jar. `make driver` runs it; only someone who edits the Java needs to."""

import hashlib
import io
import shutil
import subprocess
import tempfile
import zipfile
from pathlib import Path

from cleanleague.games.microrts.engine import JARS, engine_folder
from cleanleague.games.microrts.jvm import DRIVER_JAR
from cleanleague.util.errors import require
from cleanleague.util.exits import run_script
from cleanleague.util.files import write_atomically

SOURCES = sorted(DRIVER_JAR.with_name("java").rglob("*.java"))


def source_hash() -> str:
    return hashlib.sha256("".join(path.name + path.read_text("utf-8") for path in SOURCES).encode()).hexdigest()


def compiler_version() -> str:
    require(shutil.which("javac"), "There is no javac on PATH. Install a JDK, version 17 or later.")
    return subprocess.run(["javac", "-version"], capture_output=True, text=True, check=True).stdout.strip()


def build() -> bytes:
    """The same sources and compiler always give the same bytes."""
    entries = {"source.sha256": source_hash().encode(), "compiler.txt": compiler_version().encode()}
    with tempfile.TemporaryDirectory() as folder:
        options = ["--release", "17", "-proc:none", "-cp", str(engine_folder() / JARS[0]), "-d", folder]
        require(
            subprocess.run(["javac", *options, *SOURCES]).returncode == 0, "javac failed. Mend what it lists above."
        )
        entries |= {path.relative_to(folder).as_posix(): path.read_bytes() for path in Path(folder).rglob("*.class")}
    jar = io.BytesIO()
    with zipfile.ZipFile(jar, "w") as archive:
        for name in sorted(entries):
            archive.writestr(zipfile.ZipInfo(name), entries[name])
    return jar.getvalue()


if __name__ == "__main__":
    run_script(lambda: write_atomically(DRIVER_JAR, build()))
