import shutil
from pathlib import Path

import pandas as pd
import pytest

from common_jax import data
from common_jax.cache_folder import caching_in
from common_jax.data import cohort_cache
from common_jax.data.funnel import Funnel


@pytest.mark.parametrize(
    "source", ["notes/heading_patterns.py", "reading/text_formats.py", "admissions/mimic.py"]
)
def test_an_edit_to_the_code_that_builds_a_cohort_voids_its_entry(tmp_path, monkeypatch, source):
    package, copy = Path(data.__file__).parent, tmp_path / "data"
    shutil.copytree(package, copy, ignore=shutil.ignore_patterns("__pycache__"))
    module = copy / Path(cohort_cache.__file__).relative_to(package)
    monkeypatch.setattr(cohort_cache, "__file__", str(module))
    monkeypatch.setenv("CALM_CACHE", str(tmp_path / "cache"))

    def cached(number):
        built = pd.DataFrame({"n": [number]})
        return cohort_cache.cached_frame("test", [], {}, Funnel("test"), lambda: built)["n"][0]

    assert [cached(1), cached(2)] == [1, 1]
    (copy / source).write_text((copy / source).read_text() + "\n")
    assert cached(3) == 3
    assert len(list((tmp_path / "cache" / "cohorts").iterdir())) == 1


def test_only_a_job_that_rereads_its_data_keeps_a_copy_unasked(tmp_path, home_without_a_cache):
    def cached(number):
        built = pd.DataFrame({"n": [number]})
        return cohort_cache.cached_frame("test", [], {}, Funnel("test"), lambda: built)["n"][0]

    assert [cached(1), cached(2)] == [1, 2]
    with caching_in(tmp_path / "run", cohorts=False):
        assert [cached(3), cached(4)] == [3, 4]
    with caching_in(tmp_path / "sweep", cohorts=True):
        for number in (5, 6):
            with caching_in(tmp_path / "sweep" / f"trial-{number}", cohorts=False):
                assert cached(number) == 5
    assert cached(7) == 7
    (copy,) = (path for path in tmp_path.rglob("*") if path.is_file())
    assert copy.parent == tmp_path / "sweep/cache/cohorts"
