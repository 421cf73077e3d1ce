"""Decides where text may be sent, from the URL alone: no name is looked up, no socket opened."""

import ipaddress
import logging

import httpx2

from common_jax.errors import InputError
from common_jax.language_model.settings import KEY_VARIABLE, Settings

_EXAMPLE = "http://127.0.0.1:8000/v1"
_OPT_IN = (
    "Run a model on this machine or, if your data's terms allow it, set allow_remote. "
    "PhysioNet's forbid sending MIMIC to most hosted services."
)

logger = logging.getLogger(__name__)


def chat_url(settings: Settings) -> httpx2.URL:
    """The URL to post to. It is on this machine unless the user has opted in to another."""
    url = _parsed(settings.endpoint)
    if not settings.model:
        raise InputError("No language model is named. Set model to its name on the server.")
    if url.host == "localhost":
        # A hosts file or a name server could point the name elsewhere.
        url = url.copy_with(host="127.0.0.1")
    if not _is_loopback(url.host):
        if not settings.allow_remote:
            raise InputError(
                f"The endpoint's host {url.host} is not loopback (127.x.x.x, [::1] or localhost), "
                f"so notes could leave this machine. Nothing was sent. {_OPT_IN}"
            )
        manner = "unencrypted" if url.scheme == "http" else "over TLS"
        logger.warning("allow_remote is set: text goes to %s, %s.", url.host, manner)
    elif settings.model.lower().endswith(("-cloud", ":cloud")) and not settings.allow_remote:
        raise InputError(
            f"Ollama passes calls for a model named like {settings.model!r} on to its own "
            f"servers, so notes could leave this machine. Nothing was sent. {_OPT_IN}"
        )
    root = url.path.rstrip("/").removesuffix("/chat/completions") if url.path != "/" else "/v1"
    return url.copy_with(path=f"{root}/chat/completions")


def _parsed(endpoint: str | None) -> httpx2.URL:
    """Parses with the library that connects, so that both see one host.

    No message repeats the URL, since it may hold a secret.
    """
    if not endpoint:
        raise InputError(
            "No language-model endpoint is set, and there is no default. Start a server "
            f"(docs/extraction.md has the command) and set endpoint, as in {_EXAMPLE}."
        )
    if any(mark in endpoint for mark in "@?#"):
        raise InputError(
            "The endpoint holds a user name, a query or a fragment. Give the base URL alone, as "
            f"in {_EXAMPLE}, and put a key in the environment variable {KEY_VARIABLE}."
        )
    try:
        url = httpx2.URL(endpoint.strip())
        if url.scheme in ("http", "https") and url.host and 0 < (url.port or 1) < 2**16:
            return url
    except (httpx2.InvalidURL, ValueError):
        pass
    raise InputError(f"The endpoint is not an http or https URL. Write it as in {_EXAMPLE}.")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
