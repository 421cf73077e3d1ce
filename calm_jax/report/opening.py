"""The sentences that open a report's results. A run logs them too."""

from collections.abc import Mapping
from typing import Any

from calm_jax.evaluation.rivals import RIVALS
from common_jax.reporting.comparison import is_level, with_interval

_INTERVAL = "95% interval "


def verdict(model: str, metrics: Mapping[str, Any], key: str, measure: str) -> str:
    """How the model compares with the rival that has the best test score; or nothing."""
    rivals = {
        name: x[key] for name, x in metrics["baselines"].items() if name in RIVALS and key in x
    }
    if not rivals:
        return ""
    best = max(rivals, key=rivals.__getitem__)
    gap = metrics["differences"][best][key]
    result = "was level with" if is_level(gap) else "beat" if gap["low"] > 0 else "lost to"
    return (
        f"{model} {result} its best rival, {RIVALS[best]}: test {measure} "
        f"{metrics['test'][key]:.3f} against {rivals[best]:.3f}, a difference of "
        f"{with_interval(gap, label=_INTERVAL)}."
    )


def text_verdict(model: str, row: Mapping[str, float], measure: str) -> str:
    """What all the free text adds, from its row of the gains."""
    amount = with_interval({"difference": row["gain"], **row}, label=_INTERVAL)
    result = "level with" if is_level(row) else "better than" if row["low"] > 0 else "worse than"
    return (
        f"With its free text, {model} was {result} a model without it: the text's estimated gain "
        f"in test {measure} is {amount}."
    )
