"""A checkpoint of random weights, which we and the peers both load."""

import contextlib
import dataclasses
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from safetensors.numpy import save_file

from common_jax.backbones.decoder.spec import DecoderSpec, read_spec
from common_jax.backbones.decoder.weights import stored_name, weight_shapes
from common_jax.backbones.lora import initial_adapters
from common_jax.files import write_json
from experiments.benchmarks.calm.job import Job, lora_of
from experiments.benchmarks.model_configs import model_config
from experiments.benchmarks.records import Record
from experiments.benchmarks.settings import Settings
from experiments.benchmarks.timing.worker import OutOfTime

_Shapes = dict[str, tuple[int, ...]]


@dataclasses.dataclass(frozen=True)
class RandomModel:
    """A checkpoint's folder, and what it holds."""

    folder: Path
    spec: DecoderSpec

    def job(self, settings: Settings, records: list[Record]) -> Job:
        """B and the heads are not zero, as they are before training, so outputs depend on all."""
        random = np.random.default_rng([settings.seed, 2])
        lora = lora_of(self.spec, settings)
        adapters = initial_adapters(self.spec, lora, settings.seed)
        for layer in adapters.values():
            for adapter in layer.values():
                adapter["b"] = 0.02 * random.standard_normal(adapter["b"].shape, np.float32)
        shape = len(records[0]), self.spec.hidden, 2
        heads = {
            "weights": self.spec.hidden**-0.5 * random.standard_normal(shape, np.float32),
            "bias": np.zeros(2, np.float32),
        }
        labels = np.arange(len(records)) % 2
        return Job(settings, self.folder, {"lora": adapters, "heads": heads}, records, labels)


@contextlib.contextmanager
def random_model(settings: Settings, deadline: float = np.inf) -> Iterator[RandomModel]:
    """Writes the checkpoint to a temporary folder, a layer at a time."""
    config = model_config(settings.model, settings.layers)
    spec, random = read_spec(config), np.random.default_rng([settings.seed, 3])

    def draw(name: str, shape: tuple[int, ...]) -> np.ndarray:
        values = random.random(shape, np.float32)
        values -= 0.5
        values *= 0.07
        values += name.endswith("norm.weight") and not spec.gemma_norms
        return values.astype(jnp.dtype(settings.dtype), copy=False)

    with tempfile.TemporaryDirectory(prefix="calm-benchmark-") as name:
        folder, files = Path(name), dict[str, str]()
        for index, shapes in enumerate(tensor_shapes(spec)):
            if time.monotonic() > deadline:
                raise OutOfTime
            filename = f"model-{index}.safetensors"
            tensors = {name: draw(name, shape) for name, shape in shapes.items()}
            save_file(tensors, folder / filename, {"format": "pt"})
            files |= dict.fromkeys(shapes, filename)
        del tensors
        write_json(folder / "model.safetensors.index.json", {"metadata": {}, "weight_map": files})
        write_json(folder / "config.json", config)
        yield RandomModel(folder, spec)


def tensor_shapes(spec: DecoderSpec) -> list[_Shapes]:
    """The tensors outside the layers, then those of each layer, by transformers' names."""
    parts: dict[tuple[str, ...], _Shapes] = {}
    for path, shape in weight_shapes(spec).items():
        name, _, rows = stored_name(path, spec, shape[0])
        parts.setdefault(path[:-2], {})[name] = rows, *shape[1:]
    return list(parts.values())
