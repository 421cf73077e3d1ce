"""All that the release documented is still there, and takes the same arguments."""

import inspect
import json
import re
from pathlib import Path

import pytest

from experiments.running.run_folder import dotted
from tests.release import interface

RELEASE = json.loads((Path(__file__).parent / "interface_1.json").read_text())
EMPTY = inspect.Parameter.empty


def parameters(arguments):
    names = {}
    exec(f"def function({arguments.replace('=', '=0')}): ...", names)
    return list(inspect.signature(names["function"]).parameters.values())


def accepts_every_call(old, new):
    old, new = parameters(old), parameters(new)
    by_place, now_by_place = (
        [x for x in each if x.kind <= x.VAR_POSITIONAL] for each in (old, new)
    )
    named = {x.name: x for x in new if x.kind in (x.POSITIONAL_OR_KEYWORD, x.KEYWORD_ONLY)}
    required = {x.name for x in old if x.default is EMPTY}
    return (
        [x.name for x in now_by_place[: len(by_place)]] == [x.name for x in by_place]
        and all(x.name in named for x in old if x.kind in (x.POSITIONAL_OR_KEYWORD, x.KEYWORD_ONLY))
        and all(x.name in required for x in named.values() if x.default is EMPTY)
        and (old == [] or old[-1].kind != old[-1].VAR_KEYWORD or new[-1].kind == old[-1].kind)
    )


def broken_members(old, new):
    return [
        name
        for name, arguments in old.items()
        if name not in new
        or (arguments is None) != (new[name] is None)
        or (arguments is not None and not accepts_every_call(arguments, new[name]))
    ]


@pytest.mark.parametrize(
    ("new", "accepted"),
    [
        ("a, b=, d=, *, c=, e=, **rest", True),
        ("b=, a=, *, c=, **rest", False),
        ("a, d=, b=, *, c=, **rest", False),
        ("a, b, *, c=, **rest", False),
        ("a, b=, *, c=, e, **rest", False),
        ("a, b=, *, c=", False),
        ("a, b=, **rest", False),
    ],
)
def test_the_check_of_arguments_tells_an_addition_from_a_break(new, accepted):
    assert accepts_every_call("a, b=, *, c=, **rest", new) == accepted


@pytest.mark.parametrize("path", RELEASE["paths"])
def test_a_released_name_imports_and_takes_its_arguments_in_order(path):
    old, new = RELEASE["paths"][path], interface.describe_path(path)
    if "arguments" in old:
        assert accepts_every_call(old["arguments"], new["arguments"])
    assert broken_members(old.get("members", {}), new.get("members", {})) == []
    assert set(old.get("bases", ())) <= set(new.get("bases", ()))
    for source, options in old.get("options", {}).items():
        assert set(options) <= set(new["options"][source])


def test_fitted_models_and_what_they_return_keep_their_methods_and_attributes():
    today = interface.describe_objects()
    broken = {name: broken_members(old, today[name]) for name, old in RELEASE["objects"].items()}
    assert {name: members for name, members in broken.items() if members} == {}


@pytest.mark.parametrize("command", RELEASE["flags"])
def test_a_command_keeps_its_flags(command):
    assert RELEASE["flags"][command]
    assert set(RELEASE["flags"][command]) <= set(interface.command_flags(command))


@pytest.mark.parametrize("name", RELEASE["configs"])
def test_a_config_keeps_its_keys(name):
    today = dotted(interface.built_in(name).to_dict())
    assert dotted(RELEASE["configs"][name]).keys() <= today.keys()


def test_the_reference_lists_every_public_name_beside_its_module():
    page = (Path(__file__).parents[2] / "docs/reference.md").read_text()
    listed = {
        f"{module}.{name}"
        for module, names in re.findall(r"^\| `([\w.]+)` \| (.*) \|$", page, re.M)
        for name in re.findall(r"`(\w+)`", names)
    }
    assert {*RELEASE["paths"], *interface.public_paths()} - listed == set()
