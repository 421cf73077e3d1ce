import dataclasses

import numpy as np
import pytest

from calm_jax import CalmClassifier
from common_jax.errors import InputError
from common_jax.settings import check_rules, setting, setting_values
from thcm_jax import ThcmPredictor


@pytest.mark.parametrize("estimator", [CalmClassifier, ThcmPredictor])
@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("checkpoint_seconds", [0, np.float32(0.5)], [-1, float("nan"), None, "300"]),
        ("epochs", [np.int64(1)], [0, 1.5, True, None]),
        ("patience", [None], [0]),
        ("validation_fraction", [0.5], [0, 1]),
    ],
)
def test_only_a_value_outside_its_range_is_refused_and_named(estimator, name, good, bad):
    for value in good:
        check_rules(estimator(**{name: value}))
    for value in bad:
        with pytest.raises(InputError, match=f"^{name} must be .*, not {value!r}"):
            check_rules(estimator(**{name: value}))


@dataclasses.dataclass
class Example:
    depth: int = setting(2)
    recipe: str = setting("new")
    threads: int = setting(1, machine=True)


def test_settings_of_the_machine_are_told_from_those_of_the_model():
    assert setting_values(Example(threads=8), machine=True) == {"threads": 8}
    assert setting_values(Example(), machine=False) == {"depth": 2, "recipe": "new"}
