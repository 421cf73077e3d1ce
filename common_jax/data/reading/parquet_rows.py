"""The rows of a Parquet file."""

from pathlib import Path

from common_jax.data.reading.header import Rows
from common_jax.data.reading.read_options import ReadOptions
from common_jax.errors import InputError


def parquet_rows(path: Path, options: ReadOptions) -> Rows:
    """Streams the file a few hundred rows at a time."""
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            names = file.schema_arrow.names
            # pandas stores an unnamed index as a column, which must not become a component.
            kept = [n for n, name in enumerate(names) if not name.startswith("__index_level_")]
            yield 0, [names[n] for n in kept]
            place = 1
            for batch in file.iter_batches(256, use_threads=False):
                # Python's floats would show a float32 of 0.1 as 0.10000000149011612.
                columns = [
                    column.to_numpy(zero_copy_only=False)
                    if pyarrow.types.is_floating(column.type)
                    else column.to_pylist()
                    for column in batch.select(kept).columns
                ]
                yield from enumerate(zip(*columns, strict=True), place)
                place += len(batch)
    except (OSError, UnicodeError, pyarrow.ArrowException) as error:
        raise InputError(f"Cannot read {path} as Parquet: {error} Write it again.") from None
