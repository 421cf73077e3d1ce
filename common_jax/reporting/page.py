"""Renders a report as one HTML file that needs no other file and no network."""

import base64
import functools
import hashlib
import math
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from common_jax.files import write_text
from common_jax.reporting.comparison import is_level

if TYPE_CHECKING:
    import jinja2

_MISSING = "\N{EN DASH}"


def render_page(package: str, template: str, **values: Any) -> str:
    """Renders `template`, from the `templates` folder of `package`, escaping every value.

    The template extends `page.html`, which takes `title`, `description` and `synthetic`. It can
    import the macros of `parts.html`, and use the filters `number`, `signed`, `percent`, `ratio`
    and `exp`, and the test `level`.
    """
    script = (resources.files(__package__) / "templates/picker.js").read_text(encoding="utf-8")
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = _environment(package).get_template(template)
    return page.render(script=script, script_hash=script_hash, **values)


def write_page(path: str | Path, package: str, template: str, **values: Any) -> None:
    """Writes what `render_page` gives."""
    write_text(path, render_page(package, template, **values))


@functools.cache
def _environment(package: str) -> "jinja2.Environment":
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(name) for name in (package, __package__)]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        number=number, signed=signed, percent=percent, ratio=ratio, exp=np.exp
    )
    environment.tests.update(level=is_level)
    return environment


def number(value: float | None, digits: int = 0) -> str:
    """`value` with thousands separators, or a dash if there is none."""
    if value is None or math.isnan(value):
        return _MISSING
    return f"{value:z,.{digits}f}".replace("-", "\N{MINUS SIGN}")


def signed(value: float, digits: int = 2) -> str:
    """`value` with its sign, unless it rounds to zero."""
    return ("+" if round(value, digits) > 0 else "") + number(value, digits)


def significant(value: float) -> str:
    """`value` to four significant digits, or as a whole number if it has more."""
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def ratio(value: float) -> str:
    """An odds or hazard ratio, to two decimals where those say enough."""
    return number(value, 2) if 0.095 <= value < 100 or math.isnan(value) else f"{value:.2g}"


def percent(probability: float) -> str:
    """A probability to a tenth of a percent, never rounded to a certainty."""
    if math.isnan(probability):
        return _MISSING
    if probability < 0.001:
        return "<0.1%"
    return ">99.9%" if probability > 0.999 else f"{probability:.1%}"
