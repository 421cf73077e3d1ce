"""Requests that got no valid reply."""

import collections
import dataclasses
from collections.abc import Iterable


@dataclasses.dataclass(frozen=True)
class Failure:
    """Stands where a request got no valid reply."""

    reason: str


def summarise(failures: Iterable[Failure]) -> str:
    """The commonest reasons, with their counts."""
    reasons = collections.Counter(failure.reason for failure in failures)
    listed = [f"{reason} ({count:,})" for reason, count in reasons.most_common(3)]
    return "; ".join(listed + ["..."] * (len(reasons) > 3))
