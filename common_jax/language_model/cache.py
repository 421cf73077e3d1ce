"""Replies on disk, a file each, so that no call is made twice."""

import dataclasses
import hashlib
import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from common_jax.cache_folder import cache_folder
from common_jax.errors import InputError
from common_jax.files import write_text
from common_jax.language_model.replies import Reply

FORMAT_VERSION = 1

logger = logging.getLogger(__name__)


def call_key(body: Mapping[str, Any]) -> str:
    """Names a call by all that decides its reply. The endpoint and the key play no part."""
    return hashlib.sha256(json.dumps(body).encode()).hexdigest()


class ReplyCache:
    """Holds no prompt. Replies quote the notes, so only the folder's owner can read them."""

    def __init__(self, folder: str | Path | None) -> None:
        root = Path(folder).expanduser() if folder else cache_folder() / "replies"
        self._folder = root / f"v{FORMAT_VERSION}"
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"Cannot keep replies in {root}: {error.strerror}. Set cache to another folder."
            ) from error

    def get(self, key: str) -> Reply | None:
        try:
            stored = json.loads(self._path(key).read_bytes())
            return Reply(str(stored["text"]), str(stored["finish_reason"]))
        except FileNotFoundError:
            return None
        except (OSError, ValueError, LookupError, TypeError):
            logger.warning("%s is damaged, so its call is made again.", self._path(key))
            return None

    def put(self, key: str, reply: Reply) -> None:
        write_text(self._path(key), json.dumps(dataclasses.asdict(reply)))

    def _path(self, key: str) -> Path:
        return self._folder / key[:2] / f"{key}.json"
