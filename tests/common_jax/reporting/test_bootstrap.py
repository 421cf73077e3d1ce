import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from common_jax.reporting.bootstrap import bootstrap_intervals, mean_intervals
from tests.resamples import resample_counts


def mean_of(values):
    return lambda counts: {"mean": counts @ values / counts.sum(axis=1)}


@given(st.lists(st.sampled_from(["a", "b", "c", "d", None]), min_size=1), st.integers(0, 99))
def test_a_resample_draws_as_many_whole_groups_as_there_are(groups, seed):
    for counts in resample_counts(groups, seed=seed, resamples=3):
        of_group = dict(zip(groups, counts, strict=True))
        assert counts.tolist() == [of_group[group] for group in groups]
        assert sum(of_group.values()) == len(of_group)


def test_the_interval_of_a_mean_matches_scipy():
    values = np.random.default_rng(0).exponential(size=200)
    ours = bootstrap_intervals(mean_of(values), np.arange(200), seed=1, resamples=4000)["mean"]
    theirs = stats.bootstrap((values,), np.mean, method="percentile", random_state=2)
    np.testing.assert_allclose(ours, theirs.confidence_interval, atol=0.012)


def test_repeating_records_within_their_group_does_not_narrow_the_interval():
    values = np.random.default_rng(0).normal(size=30)
    once = bootstrap_intervals(mean_of(values), np.arange(30), seed=0)
    repeated = bootstrap_intervals(mean_of(values.repeat(5)), np.arange(30).repeat(5), seed=0)
    np.testing.assert_allclose(repeated["mean"], once["mean"])


def test_the_seed_decides_the_interval():
    runs = [bootstrap_intervals(mean_of(np.arange(50)), np.arange(50), seed=s) for s in (1, 1, 2)]
    assert runs[0] == runs[1] != runs[2]


def test_undefined_values_are_left_out_and_counted(caplog):
    def statistics(counts):
        return {"sometimes": np.where(counts[:, 0], 1, np.nan), "never": np.nan * counts[:, 0]}

    lacking = sum(not counts[0] for counts in resample_counts([0, 1], seed=0, resamples=1000))
    assert bootstrap_intervals(statistics, [0, 1], seed=0) == {"sometimes": [1.0, 1.0]}
    assert f"sometimes is undefined in {lacking} of 1000" in caplog.text
    assert "never is undefined in 1000 of 1000" in caplog.text


def test_one_group_gives_no_interval(caplog):
    assert bootstrap_intervals(mean_of([1, 2]), ["a", "a"], seed=0) == {}
    assert "two groups" in caplog.text


def test_batches_give_the_intervals_of_single_resamples():
    values, groups = np.random.default_rng(0).normal(size=(301, 2)), np.arange(301) // 2
    resamples = resample_counts(groups, seed=4, resamples=1000)
    means = [np.average(values[:, 1], weights=counts) for counts in resamples]
    single = np.percentile(means, [2.5, 97.5])
    batched = bootstrap_intervals(mean_of(values[:, 1]), groups, seed=4)["mean"]
    np.testing.assert_allclose(batched, single)
    np.testing.assert_allclose(mean_intervals(values, groups, seed=4)[:, 1], single)
