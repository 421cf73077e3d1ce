"""Who takes part in each comparison. Ours comes first, then the strongest peers."""

from collections.abc import Sequence

from experiments.benchmarks.settings import Settings
from experiments.benchmarks.timing.race import Entry

_GPU, _TORCH = ("gpu",), ("cpu", "gpu")


def _whole_model(task: str) -> list[Entry]:
    def peer(name: str, label: str, platforms: tuple[str, ...], **options: object) -> Entry:
        return Entry(
            name, label, "torch", f"calm.in_torch:{task}", {"form": name} | options, platforms
        )

    ours = f"calm.in_jax:{task}"
    return [
        Entry("ours", "calm-jax", "jax", ours),
        peer("varlen", "PEFT, varlen_attn", _GPU),
        peer("compiled", "PEFT, varlen_attn, compiled", _GPU, form="varlen", compiled=True),
        peer("grouped", "PEFT, grouped by length", _TORCH),
        peer("compiled", "PEFT, grouped, compiled", ("cpu",), form="grouped", compiled=True),
        peer("packed", "PEFT, packed under a dense mask", _TORCH),
        peer("padded", "PEFT, padded", _TORCH),
        Entry("alone", "calm-jax, on one core", "jax", ours, {}, ("cpu",), cores=1),
        Entry("unshared", "calm-jax, sharing off", "jax", ours, {"share": False}),
        Entry("dense", "calm-jax, dense attention", "jax", ours, {"attention": "reference"}),
    ]


def _distinct(form: str, platform: str) -> Entry:
    maker = "calm.in_torch:DistinctScoring"
    return Entry(
        "distinct", "PEFT, distinct texts only", "torch", maker, {"form": form}, (platform,)
    )


def _our_kernel(name: str, label: str, kernel: str, platform: str) -> Entry:
    maker = "attention.in_jax:Packed"
    return Entry(name, f"calm-jax, {label}", "jax", maker, {"kernel": kernel}, (platform,))


def _thcm_peer(name: str, label: str, work: str, **options: bool) -> Entry:
    return Entry(name, label, "torch", f"thcm.in_torch:{work}", options, _TORCH)


TRAINING = _whole_model("Training")
SCORING = [*_whole_model("Scoring"), _distinct("grouped", "cpu"), _distinct("varlen", "gpu")]
ATTENTION = [
    Entry("ours", "calm-jax", "jax", "attention.in_jax:Packed"),
    Entry("varlen", "torch varlen_attn", "torch", "attention.in_torch:Varlen", {}, _GPU),
    Entry("cudnn", "cuDNN, packed layout", "jax", "attention.in_jax:Cudnn", {}, _GPU),
    Entry("flex", "FlexAttention", "torch", "attention.in_torch:Flex", {}, _GPU),
    Entry("sdpa", "torch SDPA, dense mask", "torch", "attention.in_torch:Masked", {}, _TORCH),
    Entry("dense", "JAX, dense mask", "jax", "attention.in_jax:Packed", {"kernel": "reference"}),
    _our_kernel("mosaic", "Mosaic GPU", "mosaic_gpu", "gpu"),
    _our_kernel("xla", "XLA", "xla_batched", "gpu"),
    _our_kernel("xla", "XLA", "xla", "tpu"),
]
_ONNX = "job.in_torch:OnnxReading"
READING = [
    Entry("ours", "calm-jax", "jax", "job.in_jax:Reading"),
    Entry("alone", "calm-jax, on one core", "jax", "job.in_jax:Reading", {}, ("cpu",), cores=1),
    Entry("grouped", "transformers", "torch", "job.in_torch:Reading", {}, _TORCH),
    Entry("onnx", "ONNX Runtime", "torch", _ONNX, {}, ("cpu",)),
    Entry("int8", "ONNX Runtime", "torch", _ONNX, {"quantised": True}, ("cpu",), "int8"),
]
ACYCLICITY = [
    Entry("ours", "calm-jax", "jax", "thcm.in_jax:Acyclicity"),
    _thcm_peer("plain", "torch, autograd on the whole matrix", "Acyclicity", tuned=False),
    _thcm_peer("tuned", "torch, blocks and closed form", "Acyclicity", tuned=True),
]
THCM_TRAINING = [
    Entry("ours", "calm-jax", "jax", "thcm.in_jax:Training"),
    _thcm_peer(
        "looped", "plain PyTorch, a patient at a time", "Training", tuned=False, batched=False
    ),
    _thcm_peer("plain", "plain PyTorch, batched", "Training", tuned=False),
    _thcm_peer("tuned", "PyTorch, batched, with our algorithms", "Training", tuned=True),
]
# By suite, those whom --contenders can name.
ENTRIES = {
    "attention": ATTENTION,
    "reading": READING,
    "training": TRAINING,
    "scoring": SCORING,
    "scaling": TRAINING,
    "thcm": [*ACYCLICITY, *THCM_TRAINING],
    "accelerator": [*SCORING, *ATTENTION],
}


def chosen_entries(
    entries: Sequence[Entry], settings: Settings, names: Sequence[str]
) -> list[Entry]:
    """Ours, and those of `names` (by default, all) that are meant for this platform."""
    return [
        entry
        for entry in entries
        if settings.platform in entry.platforms and (not names or entry.name in ("ours", *names))
    ]
