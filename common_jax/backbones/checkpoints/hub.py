"""The files of a Hugging Face checkpoint, from a folder or from the Hub."""

import logging
import os
import re
from pathlib import Path
from typing import Any

from common_jax.errors import InputError
from common_jax.files import read_json

logger = logging.getLogger(__name__)

_CONFIG = "config.json"
_PATIENCE_SECONDS = 3
# Any set shows that the tokenizer has been downloaded: its settings are fetched first, and
# older BERTs have none.
_WHOLE_TOKENIZERS = (
    ("tokenizer_config.json", "tokenizer.json"),
    ("tokenizer_config.json", "vocab.json", "merges.txt"),
    ("vocab.txt",),
)


class Checkpoint:
    """A folder, or a Hub repository whose files are downloaded when they are first asked for.

    Attributes:
        name: the Hub name, or the folder's absolute path.
        revision: the Hub commit; None for a folder.
        settings: the content of `config.json`.
        forgiven: the faults that a `lenient` checkpoint has let pass. It is opened for a stored
            model whose weights may have been fitted to such a misreading.
        usage: a stored model's prompt and length limit, which hold whatever the files now say.
    """

    def __init__(
        self,
        name_or_folder: str | os.PathLike[str],
        revision: str | None = None,
        lenient: bool = False,
        usage: tuple[str, int | None] | None = None,
    ) -> None:
        self._lenient, self.forgiven, self.usage = lenient, list[str](), usage
        name, folder = os.fspath(name_or_folder), Path(name_or_folder).expanduser()
        self._folder = folder.resolve() if name and folder.is_dir() else None
        if self._folder is None and re.fullmatch(r"bert-(base|large)-[a-z-]+", name):
            name = f"google-bert/{name}"
        if self._folder is None and (name.count("/") != 1 or name.startswith((".", "/", "~"))):
            raise InputError(
                f"The backbone {name!r} is neither a folder nor a Hub name such as "
                "'Qwen/Qwen3-0.6B-Base'."
            )
        self.name = str(self._folder or name)
        self.revision, self._is_pinned = revision, revision is not None
        config = self.file(_CONFIG)
        self._local = config.parent
        # Every later file comes from the same commit, and from the cache with no connection.
        self.revision = None if self._folder else config.parent.name
        self.settings = _read_object(config)

    def forgives(self, fault: str) -> bool:
        """Whether to go on misreading the checkpoint in this way. If so, it says so once."""
        if self._lenient and fault not in self.forgiven:
            self.forgiven.append(fault)
            logger.warning(
                f"This model was trained by an earlier release, which misread {self.name}: "
                f"{fault}. It predicts as it did. Retrain it to be rid of the fault."
            )
        return self._lenient

    def refuse(self, fault: str, cure: str) -> None:
        """Raises `InputError` for something that would change the states, and that we lack."""
        if not self.forgives(fault):
            raise InputError(f"{self.name} is not supported: {fault}. {cure}")

    def optional_settings(self, filename: str) -> dict[str, Any]:
        """The content of a JSON file that the checkpoint need not have."""
        path = self.find_optional(filename)
        return _read_object(path) if path else {}

    def file(self, filename: str) -> Path:
        """The local path of a file that the checkpoint must have."""
        path = self.find(filename)
        if path is None:
            raise InputError(
                f"The backbone {self.name} has no {filename}. It must be a transformers checkpoint "
                "with config.json, safetensors weights and a tokenizer."
            )
        return path

    def find_any(self, *filenames: str) -> Path | None:
        """One of these files. One that is on disk comes first, since it needs no connection."""
        on_disk = next(filter(None, map(self._on_disk, filenames)), None)
        return on_disk or next(filter(None, map(self.find, filenames)), None)

    @property
    def has_tokenizer_on_disk(self) -> bool:
        """If so, the Hub need not be asked for the optional files, which were fetched before."""
        return any(all(map(self._on_disk, files)) for files in _WHOLE_TOKENIZERS)

    def find_optional(self, filename: str) -> Path | None:
        """`find`, with no connection once the tokenizer has been downloaded."""
        return self._on_disk(filename) if self.has_tokenizer_on_disk else self.find(filename)

    def complete(self, *filenames: str) -> None:
        """Fetches optional files, which a cache that something else filled may lack.

        It does nothing for a folder or a pinned revision, so a stored model needs no connection.
        Without one, it gives up at the first try.
        """
        if self._folder is not None or self._is_pinned:
            return
        from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache

        for filename in filenames:
            if try_to_load_from_cache(self.name, filename, revision=self.revision) is not None:
                continue
            url = hf_hub_url(self.name, filename, revision=self.revision)
            try:
                # A download would retry for minutes behind a firewall.
                get_hf_file_metadata(url, timeout=_PATIENCE_SECONDS)
            except Exception as error:  # each HTTP client raises types of its own
                if _status(error) != 404:
                    logger.info(
                        f"The Hub did not answer, so {self.name} is read without {filename}."
                    )
                    return
            self.find(filename)

    def find(self, filename: str) -> Path | None:
        """The local path of a file, or None if the checkpoint has no such file."""
        if self._folder is not None:
            return self._folder / filename if (self._folder / filename).is_file() else None
        from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

        try:
            if self.revision and re.fullmatch(r"[0-9a-f]{40}", self.revision):
                # The cache also remembers which files a commit does not have.
                known = try_to_load_from_cache(self.name, filename, revision=self.revision)
                if known is not None:
                    return Path(known) if isinstance(known, str) else None
            return Path(hf_hub_download(self.name, filename, revision=self.revision))
        except errors.RemoteEntryNotFoundError:
            return None
        except (errors.HfHubHTTPError, errors.HFValidationError, OSError) as error:
            # A mirror answers a plain 404 where the Hub says that only this file is missing.
            if _status(error) == 404 and filename != _CONFIG:
                return None
            raise InputError(_download_failure(self.name, filename, error)) from error

    def _on_disk(self, filename: str) -> Path | None:
        return self._local / filename if (self._local / filename).is_file() else None


def _read_object(path: Path) -> dict[str, Any]:
    if not isinstance(content := read_json(path), dict):
        raise InputError(f"{path} is not a JSON object. Use the checkpoint's own file.")
    return content


def _status(error: BaseException) -> int | None:
    # The client wraps a refusal in an error about its empty cache.
    responses = (getattr(cause, "response", None) for cause in (error, error.__cause__))
    return next((response.status_code for response in responses if response is not None), None)


def _download_failure(name: str, filename: str, error: BaseException) -> str:
    status = _status(error)
    if status in (401, 403, 404):
        return (
            f"The Hugging Face Hub refused {name} (HTTP {status} for {filename}). Check the name. "
            f"If the model is gated, accept its terms at https://huggingface.co/{name}, then run "
            "`hf auth login` or set HF_TOKEN. Or give a folder that holds the checkpoint."
        )
    return (
        f"Could not download {filename} of {name}: {str(error).splitlines()[0]} "
        "Without a connection, give a folder that holds the checkpoint."
    )
