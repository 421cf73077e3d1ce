"""The `--config=NAME.py[:DATA]` flag, with `--config.KEY=VALUE` overrides."""

import ast
import importlib
import re
import runpy
from pathlib import Path

from absl import app, flags
from ml_collections import ConfigDict, config_flags

from common_jax.errors import InputError

_FOLDER = Path(__file__).parent.with_name("configs")

# The flag then counts as the calling command's own, which are those that `--help` lists.
flags.disclaim_key_flags()


class ConfigFlag:
    """ml_collections' flag, which also finds our configs by name and takes `None` as a value."""

    def __init__(self) -> None:
        # ml_collections reads overrides from this list, not from what absl is parsing.
        self._arguments: list[str] = []
        self._last_values: dict[str, str | None] = {}
        self._flag = config_flags.DEFINE_config_file(
            "config",
            help_string=f"NAME.py[:DATA], where NAME.py is a path or one of {_built_in()}. "
            "Change any of its keys with --config.KEY=VALUE.",
            sys_argv=self._arguments,
        )
        flags.declare_key_flag("config")

    def parse(self, arguments: list[str]) -> list[str]:
        """Parses the command line, and returns what is not a flag."""
        waiting = iter(arguments)
        for argument in waiting:
            if match := re.fullmatch(r"--?config(?:=(.*))?", argument, re.DOTALL):
                self._arguments.append(f"--config={_locate(match[1] or next(waiting, ''))}")
            elif match := re.fullmatch(
                r"--?(?:no)?config\.([\w.]+)(?:=(.*))?", argument, re.DOTALL
            ):
                self._last_values[match[1]] = match[2]
                if match[2] != "None":
                    self._arguments.append(argument)
            else:
                self._arguments.append(argument)
        try:
            return app.parse_flags_with_usage(self._arguments)
        except (AttributeError, KeyError, TypeError) as error:
            raise InputError(f"Cannot apply the config's flags: {error.args[0]}") from error

    @property
    def value(self) -> ConfigDict:
        config = self._flag.value
        if config is None:
            raise InputError(f"Choose a config, as in --config=calm_mimic.py: {_built_in()}.")
        if config.get("method") not in ("calm", "thcm") or "method" in self.given_keys:
            raise InputError(
                'The method must be "calm" or "thcm", and comes with the config\'s other keys. '
                "Choose a config of that model, or build yours with calm_config or thcm_config."
            )
        for key in (key for key, text in self._last_values.items() if text == "None"):
            try:
                config.update_from_flattened_dict({key: None})
            except (KeyError, TypeError) as error:
                raise InputError(f"The config has no key {key}.") from error
        if config.model.get("recipe") == "paper":
            self._apply_paper_defaults(config)
        return config

    @property
    def given_keys(self) -> list[str]:
        """The dotted keys that the command line sets."""
        return list(self._last_values)

    @property
    def chosen_keys(self) -> list[str]:
        """Those, and the keys whose names appear in the code of a user's own config file."""
        if self._path.parent.resolve() == _FOLDER.resolve():
            return self.given_keys
        names = _names_in(self._path)
        in_groups = (f"{group}.{name}" for group in self.value for name in names)
        return [*self.given_keys, *names, *in_groups]

    def _apply_paper_defaults(self, config: ConfigDict) -> None:
        """A built-in config's `PAPER` holds the values that suit the paper's recipe better."""
        if self._path.parent.resolve() == _FOLDER.resolve():
            module = importlib.import_module(f"experiments.configs.{self.name}")
            name = "SYNTHETIC_PAPER" if "synthetic_patients" in config.data else "PAPER"
            values = getattr(module, name, {}).items()
            config.update_from_flattened_dict({k: x for k, x in values if k not in self.given_keys})

    @property
    def name(self) -> str:
        return self._path.stem

    @property
    def _path(self) -> Path:
        filename = config_flags.get_config_filename(flags.FLAGS[self._flag.name])
        return Path(filename.partition(":")[0])


def _names_in(path: Path) -> set[str]:
    """The attributes, keyword arguments and parts of dotted strings in a Python file."""
    names = set()
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Attribute):
            names.add(node.attr)
        elif isinstance(node, ast.keyword) and node.arg:
            names.add(node.arg)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            names.update(node.value.split("."))
    return names


def _built_in() -> str:
    configs = (path for path in _FOLDER.glob("*.py") if b"def get_config" in path.read_bytes())
    return ", ".join(sorted(path.name for path in configs))


def load_config(given: str) -> ConfigDict:
    """The config that `--config=NAME.py[:DATA]` would name, with no overrides."""
    name, colon, data = _locate(given).partition(".py:")
    get_config = runpy.run_path(f"{name}.py" if colon else name)["get_config"]
    return get_config(data) if colon else get_config()


def _locate(value: str) -> str:
    name, colon, data = value.partition(":")
    bare = Path(name).name == name
    for path in [_FOLDER / name, _FOLDER / f"{name}.py"] * bare + [Path(name)]:
        if path.is_file():
            return f"{path}{colon}{data}"
    raise InputError(f"There is no config {name!r}. Give a file's path, or one of {_built_in()}.")
