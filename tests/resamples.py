"""The bootstrap's resamples one at a time, for oracles that score each on its own."""

from common_jax.reporting.bootstrap import resample_batches


def resample_counts(groups, *, seed, resamples):
    """Yields how often each record is in a resample."""
    for (counts,) in resample_batches(groups, seed=seed, resamples=resamples, batch=1):
        yield counts
