"""The table of predictions: a row a record, with the terms that add up to its logit."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from numpy.typing import ArrayLike

from calm_jax.outcomes import Labels, Outcome
from calm_jax.outcomes.intervals import LogitErrors


def prediction_table(
    outcome: Outcome,
    ids: ArrayLike,
    labels: Labels | None,
    intercept: Float[np.ndarray, "outputs"],
    terms: Iterable[str],
    values: Float[np.ndarray, "records terms outputs"],
    errors: LogitErrors | None = None,
) -> pd.DataFrame:
    """Columns `id`, `label`, `probability`, `logit`, `intercept` and `contribution:<term>`.

    Without `labels` there is no `label` column. For two classes `label` is 0 or 1, and the numbers
    are those of class 1. For more, `label` is the class's name, and each number has a column a
    class, ending `:<class>`. A quantity has `prediction` in place of `probability` and `logit`;
    if it is never negative, the terms add up to its `linear_prediction`, which may be.
    A time to an event has `event`, `time`, `log_hazard_ratio` and `risk_by:<time>`, and competing
    causes have a column each, as classes do. Given `errors`, `low` and `high` come last, or
    `low_by:<time>` and `high_by:<time>`.
    """
    logits, reporting = values.sum(axis=1) + intercept, outcome.reporting
    suffixes = [f":{name}" for name in outcome.output_names] if outcome.outputs > 1 else [""]
    first: dict[str, Any] = {"id": np.asarray(ids)}
    if labels is not None:
        first |= reporting.label_columns(np.asarray(labels))
    summed = reporting.prediction_columns(logits)
    summed["intercept"] = np.broadcast_to(intercept, logits.shape)
    ends = {} if errors is None else reporting.interval_columns(logits, errors)
    names = [*summed, *(f"contribution:{term}" for term in terms), *ends]
    parts = [*(x[:, None] for x in summed.values()), values, *(x[:, None] for x in ends.values())]
    columns = [name + suffix for name in names for suffix in suffixes]
    numbers = np.concatenate(parts, axis=1).reshape(len(logits), len(columns))
    return pd.concat([pd.DataFrame(first), pd.DataFrame(numbers, columns=columns)], axis=1)
