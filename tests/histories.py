from common_jax.data.admissions.sources import patient_blocks


def read_histories(source, path, **options):
    """What `predict` reads, as one block."""
    [whole] = patient_blocks(source, path, 10**9, **options)
    return whole
