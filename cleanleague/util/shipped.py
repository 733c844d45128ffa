"""Finds the checkpoints that are not where their paths point: the shipped agents, and files on the Hugging Face Hub."""

import functools
import importlib.util
from pathlib import Path

from cleanleague.util.errors import UserError, require

FOLDER = Path(__file__).parents[2] / "pretrained"  # Beside the package, in a checkout and where pip installs it.
HUB = "hf:"  # The first part of a `Path` that was typed as hf://owner/repo/file.


def locate(path: Path) -> Path:
    """`pretrained/NAME` means the shipped agent of that name, unless the working directory has such a file."""
    if path.parts[:1] == (HUB,):
        return _from_hub(path.parts[1:])
    if path.parent == Path(FOLDER.name) and not path.exists() and (FOLDER / path.name).is_file():
        return FOLDER / path.name
    return path


@functools.cache
def _from_hub(parts: tuple[str, ...]) -> Path:
    address = f"hf://{'/'.join(parts)}"
    require(
        importlib.util.find_spec("huggingface_hub"), f"{address} needs huggingface_hub. Run: pip install -e '.[hub]'"
    )
    from huggingface_hub import hf_hub_download, parse_hf_uri

    try:
        uri = parse_hf_uri(address)
        if not (uri.is_repo and uri.path_in_repo) or ".." in parts:
            raise ValueError("it names no file in a repository, as hf://owner/repo/file does")
        return Path(hf_hub_download(uri.id, uri.path_in_repo, repo_type=uri.type, revision=uri.revision))
    except Exception as error:  # The library passes on those of its HTTP client, beside its own.
        reason = " ".join(str(error).split())[:300]
        raise UserError(
            f"{address} could not be fetched ({reason}). Check the name, and use `hf auth login` if it is private."
        ) from None
