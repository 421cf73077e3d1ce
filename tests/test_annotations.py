from pathlib import Path

ROOT = Path(__file__).parent.parent
PACKAGES = ("kernels", "common_jax", "calm_jax", "thcm_jax", "experiments")


def test_no_shape_annotation_wraps_numpys_array_like():
    """From Python 3.12 on it is a type alias, and jaxtyping then fails on import."""
    sources = {path: path.read_text() for name in PACKAGES for path in (ROOT / name).rglob("*.py")}
    shaped = {path: text for path, text in sources.items() if "[ArrayLike, " in text}
    assert shaped
    assert [path for path, text in shaped.items() if "numpy.typing" in text] == []
