from common_jax.data.admissions.sources import patient_blocks
from common_jax.data.admissions.table import AdmissionTable


def read_histories(source, path, **options):
    """What `predict` reads, as one block."""
    [whole] = patient_blocks(source, path, 10**9, **options)
    return whole


def tidy_admissions(data, **options):
    """Every patient of a data frame, or of a list of dicts."""
    return AdmissionTable(**options).from_frame(data)
