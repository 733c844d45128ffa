"""Fetches a source archive from the package indexes that pip is set to use, without running its build."""

import ast
import logging
import os
import re
import ssl
import subprocess
import sys
import urllib.request
from collections.abc import Callable
from pathlib import Path

import httpx2
import unearth
from unearth.auth import MultiDomainBasicAuth
from unearth.fetchers import PyPIClient

from cleanleague.util.errors import UserError

_TARGET = unearth.TargetPython((3, 9))  # Indexes hide gym-microrts 0.6.0 from later Pythons.
_TIMEOUT_SECONDS = 30.0


def pip_settings() -> dict[str, str]:
    """What `pip install` would use. An environment made by uv has no pip, so the variables are read directly."""
    listing = subprocess.run([sys.executable, "-m", "pip", "config", "list"], capture_output=True, text=True).stdout
    settings = {}
    if index := os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL"):
        settings["index-url"] = index
    for section in ("global", "install"):
        for name, value in re.findall(rf"^{section}\.([\w-]+)=(['\"].*)$", listing, re.MULTILINE):
            settings[name] = ast.literal_eval(value)
    variables = {name: value for name, value in os.environ.items() if name.startswith("PIP_") and value}
    return settings | {name[4:].lower().replace("_", "-"): value for name, value in variables.items()}


def download(requirement: str, is_right: Callable[[bytes], bool], max_bytes: int, advice: str) -> bytes:
    """Tries each place in turn, so that one broken mirror does not hide the others."""
    settings = pip_settings()
    places = [("find_links", place) for place in settings.get("find-links", "").split()]
    if settings.get("no-index", "no").lower() in ("no", "n", "false", "f", "off", "0"):
        index = settings.get("index-url") or unearth.PackageFinder().sources[0]["url"]
        places += [("index_urls", url) for url in (index, *settings.get("extra-index-url", "").split())]
    print(f"Fetching {requirement}, once, for its Java engine.", file=sys.stderr, flush=True)
    logging.getLogger("unearth").addHandler(logging.NullHandler())
    problems = []
    for kind, place in places:
        try:
            archive = _fetch(requirement, {kind: [place]}, settings, max_bytes)
            if is_right(archive):
                return archive
            problems.append(f"{place}: the file has the wrong SHA-256")
        except Exception as error:  # unearth, its HTTP client and ssl each have their own family of errors.
            problems.append(f"{place}: {str(error).partition(chr(10))[0] or type(error).__name__}")
    tried = re.sub(r"(?<=://)[^/\s]*@", "", "; ".join(problems)) or "pip is set to use no index"  # Hides passwords.
    raise UserError(f"Could not fetch {requirement} ({tried}). {advice}")


def _with_scheme(proxy: str | None) -> str | None:
    """pip takes a bare host:port too."""
    return (proxy if "://" in proxy else f"http://{proxy}") if proxy else None


def _trusted_transport(scheme: str, host: str, proxy: str | None) -> httpx2.HTTPTransport:
    """In place of unearth's own, which goes round every proxy."""
    if not proxy and not urllib.request.proxy_bypass(host):
        proxies = urllib.request.getproxies()
        proxy = _with_scheme(proxies.get(scheme) or proxies.get("all"))
    return httpx2.HTTPTransport(verify=False, proxy=proxy)


def _fetch(requirement: str, place: dict[str, list[str]], settings: dict[str, str], max_bytes: int) -> bytes:
    trusted, cert = settings.get("trusted-host", "").split(), settings.get("cert")
    verify: ssl.SSLContext | bool = True
    if cert:
        verify = (
            ssl.create_default_context(capath=cert) if Path(cert).is_dir() else ssl.create_default_context(cafile=cert)
        )
    proxy = _with_scheme(settings.get("proxy"))
    mounts = {
        f"{scheme}://{host}": _trusted_transport(scheme, host, proxy)
        for host in trusted
        for scheme in ("http", "https")
    }
    with PyPIClient(
        trusted_hosts=trusted, verify=verify, proxy=proxy, mounts=mounts, timeout=_TIMEOUT_SECONDS
    ) as client:
        client.auth = MultiDomainBasicAuth(prompting=False, index_urls=place.get("index_urls", []))
        client.follow_redirects = True
        finder = unearth.PackageFinder(
            client,  # type: ignore[arg-type]  # Its own client does not quite fit its own protocol.
            index_urls=place.get("index_urls", []),
            find_links=place.get("find_links", []),
            target_python=_TARGET,
            no_binary=[":all:"],
        )
        found = finder.find_best_match(requirement).best
        if found is None:
            raise LookupError("not found there")
        archive = bytearray()
        with client.get_stream(found.link.url_without_fragment) as response:
            response.raise_for_status()
            for chunk in response.iter_bytes():
                archive += chunk
                if len(archive) > max_bytes:
                    break
    return bytes(archive)
