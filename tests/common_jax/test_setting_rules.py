import numpy as np
import pytest

from common_jax.errors import InputError
from common_jax.setting_rules import SHARED_RULES, check_rules

SOUND = dict.fromkeys(" ".join(SHARED_RULES).split(), 1) | {"validation_fraction": 0.2}


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("checkpoint_seconds", [0, np.float32(0.5)], [-1, float("nan"), None, "300"]),
        ("epochs", [np.int64(1)], [0, 1.5, True, None]),
        ("patience", [None], [0]),
        ("validation_fraction", [0.5], [0, 1]),
    ],
)
def test_only_a_value_outside_its_range_is_refused_and_named(name, good, bad):
    for value in good:
        check_rules(SOUND | {name: value}, {})
    for value in bad:
        with pytest.raises(InputError, match=f"^{name} must be .*, not {value!r}"):
            check_rules(SOUND | {name: value}, {})
