"""Reading a table's texts with a frozen backbone."""

from tests.calm_jax.test_waiting import output_of


def test_a_frozen_fit_keeps_its_compiled_programs(tiny_checkpoint, tmp_path, monkeypatch):
    for name in ("JAX_COMPILATION_CACHE_DIR", "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("CALM_CACHE", str(tmp_path))
    code = """
from calm_jax import CalmClassifier
from tests.tiny_checkpoint import toy_cohort

model = CalmClassifier(sys.argv[1], 1, lora_targets="none", bags=1, kinds={"state": "text"})
model.fit(*toy_cohort(100)[:2])
"""
    output_of(code, tiny_checkpoint)
    assert any((tmp_path / "programs").glob("jit_read*"))
