"""The copy of a run's metrics, tables and videos that goes to W&B."""

import contextlib
import netrc
import os
import shlex
import threading
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from cleanleague.util.errors import warn
from cleanleague.util.version import VERSION

WANDB_TIMEOUT_SECONDS, WANDB_FINISH_SECONDS = 20, 300.0
_STAGING = "WANDB_DATA_DIR"
_FORMER_HOSTS = {"api.forge.coreweave.com": "api.wandb.ai"}  # W&B still takes a login that was made there.


def _has_login(settings: Any) -> bool:
    """Looks where W&B does, without asking its server or the user."""
    if settings.api_key or settings.identity_token_file:
        return True
    host = urlsplit(settings.base_url).netloc
    homes = [Path.home() / name for name in (".netrc", "_netrc")]
    for path in [Path(os.environ["NETRC"]).expanduser()] if "NETRC" in os.environ else homes:
        try:
            if any(map(netrc.netrc(path).authenticators, (host, _FORMER_HOSTS.get(host, host)))):
                return True
        except (OSError, netrc.NetrcParseError):
            continue
    return False


class WandbMirror:
    """A W&B run whose failures are reported and never raised."""

    def __init__(
        self,
        project: str,
        entity: str | None,
        name: str,
        config: Mapping[str, Any],
        folder: Path,
        run_id: str | None = None,
        **labels: str,
    ) -> None:
        """`labels` are W&B's own, such as `group`."""
        self.run_id = run_id or uuid.uuid4().hex[:12]
        self._run: Any = None
        self._failed = False
        self._usual_staging = os.environ.get(_STAGING)
        self._last_media: threading.Thread | None = None
        self.exit_code = 0  # Or a run that crashed would show as finished.
        config = {**config, "cleanleague_version": VERSION}
        options = {"project": project, "entity": entity, "name": name, "config": config, "dir": folder}
        self._guarded(lambda: self._open(options | labels))

    def _open(self, options: dict[str, Any]) -> None:
        import wandb

        settings = wandb.setup().settings
        # Without a folder it looks only in ./wandb. This one holds every part of a resumed run.
        sync = shlex.join(["wandb", "sync", str(Path(options["dir"], "wandb"))])
        online = settings.mode in ("online", "shared", "run")
        if online and not _has_login(settings):
            warn(f"W&B has no login here, so it logs offline. To upload this run, use `wandb login` and then `{sync}`.")
            online, options["mode"] = False, "offline"
        # W&B would otherwise wrap stdout, which breaks the live display.
        options["settings"] = wandb.Settings(console="off", init_timeout=WANDB_TIMEOUT_SECONDS)
        if not settings.finish_timeout:  # With the network gone, it would wait for ever.
            options["settings"].finish_timeout = WANDB_FINISH_SECONDS
        if not (os.environ.get("WANDB_SWEEP_ID") or os.environ.get("WANDB_RUN_ID")):  # Those choose the id.
            options["id"] = self.run_id
        options["resume"] = "allow"  # Offline too, or the parts of a resumed run may replace each other on upload.
        try:
            self._run = wandb.init(**options)
        except wandb.Error as error:
            if not online:
                raise
            warn(f"W&B could not be reached ({error}), so it logs offline. Upload this run with `{sync}`.")
            self._run = wandb.init(**options, mode="offline")
        self.run_id = self._run.id
        # Tables wait there for their upload. In the user's home, no other machine could sync them.
        os.environ[_STAGING] = str(Path(options["dir"], "wandb").absolute())
        # W&B drops a row whose own step goes backward. Plotting against a metric lets a late rating keep its place.
        self._run.define_metric("global_step")
        self._run.define_metric("*", step_metric="global_step")

    def _guarded(self, action: Callable[[], object]) -> None:
        if self._failed:
            return
        try:
            action()
        except Exception as error:  # Whatever goes wrong in W&B, the work matters more than its mirror.
            self._failed = True
            warn(f"W&B failed and is now off; the local files are complete. {type(error).__name__}: {error}")

    def log(self, values: Mapping[str, float]) -> None:
        self._guarded(lambda: self._run.log(dict(values)))

    def log_media(self, key: str, kind: str, step: int | None, **content: Any) -> None:
        """`kind` names one of W&B's data types, such as Table, and `content` is passed to it."""

        earlier = self._last_media

        def send() -> None:
            import wandb

            if earlier:
                earlier.join()
            try:
                self._run.log({key: getattr(wandb, kind)(**content), **({} if step is None else {"global_step": step})})
            except Exception as error:
                warn(f"W&B did not take the {key}; the local files are complete. {type(error).__name__}: {error}")

        if not self._failed:  # Unlike a number, a table makes W&B wait for its server.
            self._last_media = threading.Thread(target=send, daemon=True)
            self._last_media.start()

    def log_table(self, key: str, columns: Sequence[str], rows: Sequence[Sequence[Any]], step: int | None) -> None:
        self.log_media(key, "Table", step, columns=list(columns), data=[list(row) for row in rows])

    def log_video(self, key: str, path: Path, step: int | None) -> None:
        self.log_media(key, "Video", step, data_or_path=str(path), format="mp4", caption=path.stem)

    def close(self) -> None:
        if self._last_media:
            self._last_media.join(2 * WANDB_TIMEOUT_SECONDS)
        with contextlib.suppress(Exception):  # Even after a failure, what it has taken should go up.
            self._run.finish(exit_code=self.exit_code)
        os.environ.pop(_STAGING, None)
        if self._usual_staging:
            os.environ[_STAGING] = self._usual_staging
