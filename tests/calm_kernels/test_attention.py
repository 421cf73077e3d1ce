"""Every implementation against the oracle, in values and gradients."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from calm_kernels import IMPLEMENTATIONS, packed_attention, prepare_layout
from calm_kernels.compiling import COMPILER_OPTIONS
from tests.calm_kernels import masks
from tests.calm_kernels.oracle import attention_and_gradients

# A kernel that fails its first check is replaced by another, which would then pass these tests.
pytestmark = pytest.mark.filterwarnings("error:The attention kernel")

# On a CPU, optimising these programs takes far longer than running them.
OPTIONS = (COMPILER_OPTIONS | {"cpu": {"xla_backend_optimization_level": 0}}).get(
    jax.default_backend()
)
NAMES = ("out", "d_q", "d_k", "d_v")
# Of a tensor's largest entry.
TOLERANCE = {"float32": 1e-5, "bfloat16": 2e-2}


class Case(NamedTuple):
    mask: Callable
    tokens: int
    heads: int
    kv_heads: int
    dim: int
    dtype: str
    window: int | None = None
    selected: int | None = None
    scale: float | None = None
    cores: int = 1

    def __str__(self):
        return "-".join(str(field) for field in (self.mask.__name__, *self[1:-1]) if field)


# Each of the models' head sizes meets both types, a window and none, and grouped heads.
CASES = [
    Case(masks.tree, 260, 4, 2, 64, "float32"),
    Case(masks.causal_blocks, 257, 3, 1, 64, "bfloat16", window=20, selected=140),
    Case(masks.padded_tree, 200, 2, 1, 96, "float32", window=9, selected=11),
    Case(masks.bidirectional_blocks, 256, 2, 2, 96, "bfloat16"),
    Case(masks.one_record, 270, 1, 1, 128, "float32", window=70),
    Case(masks.padded_tree, 290, 2, 1, 128, "bfloat16", scale=0.2),
    # Wide enough that the TPU kernel has work for two cores, which could race.
    Case(masks.causal_blocks, 130, 6, 2, 256, "float32", cores=2),
    Case(masks.tree, 140, 5, 5, 256, "bfloat16", window=33, cores=2),
    Case(masks.bidirectional_blocks, 161, 2, 1, 32, "float32", window=5, scale=-0.3),
    Case(masks.scattered, 280, 1, 1, 16, "float32", window=12),
    Case(masks.padding, 131, 2, 1, 24, "bfloat16"),
    Case(masks.one_record, 1, 1, 1, 8, "float32"),
    Case(masks.local_blocks, 230, 2, 2, 32, "float32"),
]


def random_arrays(rng, queries, keys, heads, kv_heads, dim, dtype):
    """q, k, v and d_out."""
    like_q, like_k = (queries, heads, dim), (keys, kv_heads, dim)
    shapes = (like_q, like_k, like_k, like_q)
    return [rng.standard_normal(shape).astype(jnp.dtype(dtype)) for shape in shapes]


@jax.jit(
    static_argnames=("implementation", "interpret", "window", "scale"), compiler_options=OPTIONS
)
def forward_and_backward(q, k, v, d_out, layout, **options):
    out, pull_back = jax.vjp(lambda *qkv: packed_attention(*qkv, layout, **options), q, k, v)
    return out, *pull_back(d_out)


@pytest.fixture
def dtype(implementation):
    """The widest type that the implementation takes."""
    return "bfloat16" if implementation == "mosaic_gpu" else "float32"


@pytest.fixture
def compute(run_checked, implementation):
    def run(arrays, layout, window=None, scale=None, cores=1):
        options = {"implementation": implementation, "window": window, "scale": scale}

        def program(interpret):
            return forward_and_backward(*arrays, layout, interpret=interpret, **options)

        return [np.asarray(x) for x in run_checked(implementation, program, cores)]

    return run


def assert_close(results, expected, tolerance):
    for name, got, want in zip(NAMES, results, expected, strict=True):
        limit = tolerance * max(np.abs(want).max(), 1)
        np.testing.assert_allclose(
            got.astype(np.float64), want, rtol=0, atol=limit, equal_nan=False, err_msg=name
        )


@pytest.mark.parametrize("implementation", ["xla_batched"])
def test_a_mask_of_several_batches_matches_the_oracle(compute):
    rng = np.random.default_rng(0)
    row = masks.one_record(rng, 570)
    arrays = random_arrays(rng, 570, 570, 4, 2, 16, "float32")
    expected = attention_and_gradients(*arrays, row.dense(None, None), None)
    assert_close(compute(arrays, row.layout(None)), expected, TOLERANCE["float32"])


@pytest.mark.parametrize("case", CASES, ids=str)
@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
def test_values_and_gradients_match_the_oracle(compute, case, dtype):
    rng = np.random.default_rng(CASES.index(case))
    if dtype == "bfloat16":
        case = case._replace(dtype=dtype)
    row = case.mask(rng, case.tokens)
    selected = case.selected and np.sort(rng.integers(case.tokens, size=case.selected))
    arrays = random_arrays(rng, case.selected or case.tokens, *case[1:6])

    results = compute(arrays, row.layout(selected), case.window, case.scale, case.cores)

    assert [x.dtype.name for x in results] == [case.dtype] * 4
    expected = attention_and_gradients(*arrays, row.dense(case.window, selected), case.scale)
    assert_close(results, expected, TOLERANCE[case.dtype])


# The tests below share one shape, and so one compiled program for each implementation.
SHAPE = (384, 384, 1, 1, 16)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
def test_random_trees_match_the_oracle(compute, seed, dtype):
    rng = np.random.default_rng(100 + seed)
    row, arrays = masks.padded_tree(rng, 384), random_arrays(rng, *SHAPE, dtype)
    expected = attention_and_gradients(*arrays, row.dense())
    assert_close(compute(arrays, row.layout()), expected, TOLERANCE[dtype])


@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
def test_a_query_that_sees_no_key_has_zero_output_and_passes_no_gradient(compute, dtype):
    nobody = masks.Row(*np.zeros((3, 384), int))
    for result in compute(random_arrays(np.random.default_rng(0), *SHAPE, dtype), nobody.layout()):
        assert not result.any()


@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
def test_scores_beyond_the_range_of_exp_do_not_overflow(compute, dtype):
    rng = np.random.default_rng(0)
    row, (q, k, v, d_out) = masks.causal_blocks(rng, 384), random_arrays(rng, *SHAPE, dtype)
    q[..., 0], k[..., 0] = rng.choice([-30, 30], size=q.shape[:2]), 30  # scores near -225 and 225
    expected = attention_and_gradients(q, k, v, d_out, row.dense())
    assert_close(
        compute((q, k, v, d_out), row.layout()), expected, max(1e-3, 10 * TOLERANCE[dtype])
    )


@pytest.mark.parametrize("window", [None, 1])
@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
def test_only_dense_attention_reads_empty_tiles(compute, implementation, window, dtype):
    # Masking cannot stop a NaN, since 0 * NaN is NaN; only skipping its tile can. The poisoned
    # tokens see each other alone. With no window, they lie between a prefix and its last branch.
    row = masks.one_record(None, 384)
    if window is None:
        row.q_stop[128:256] = 256
    arrays = random_arrays(np.random.default_rng(0), *SHAPE, dtype)
    expected = attention_and_gradients(*arrays, row.dense(window))
    for array in arrays:
        array[128:256] = np.nan

    results = compute(arrays, row.layout(), window=window)

    # The prefix's keys and values do take gradients from the poisoned queries.
    clean = np.r_[256:384] if window is None else np.r_[:128, 256:384]
    if implementation == "reference":
        assert all(np.isnan(x[clean]).all() for x in results)
    else:
        assert_close([x[clean] for x in results], [x[clean] for x in expected], TOLERANCE[dtype])


# Mosaic's only interpreter has side effects. tests/compile has it under rematerialisation.
@pytest.mark.parametrize("implementation", [n for n in IMPLEMENTATIONS if n != "mosaic_gpu"])
def test_prepared_layouts_work_under_vmap_and_rematerialisation(implementation):
    rng = np.random.default_rng(0)
    rows = [masks.tree(rng, 140), masks.causal_blocks(rng, 140)]
    arrays = [random_arrays(rng, 140, 140, 2, 1, 16, "float32") for _ in rows]
    layouts = [prepare_layout(row.layout(), 16, "float32", 30, implementation) for row in rows]
    # The checking interpreter has side effects, which neither transformation allows.
    interpret = implementation != f"pallas_{jax.default_backend()}"

    def attend(q, k, v, layout):
        return packed_attention(q, k, v, layout, None, 30, implementation, interpret)

    def one_row(arrays, layout):
        out, pull_back = jax.vjp(lambda *qkv: jax.checkpoint(attend)(*qkv, layout), *arrays[:3])
        return out, *pull_back(arrays[3])

    stacked = jax.tree.map(lambda *x: jnp.stack(x), *zip(arrays, layouts, strict=True))
    results = jax.jit(jax.vmap(one_row), compiler_options=OPTIONS)(*stacked)
    for n, row in enumerate(rows):
        expected = attention_and_gradients(*arrays[n], row.dense(30))
        assert_close([np.asarray(x[n]) for x in results], expected, TOLERANCE["float32"])
