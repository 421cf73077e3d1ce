"""The plan suite: the whole training step, compiled for devices that need not be here."""

import collections
import dataclasses
import time
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, use_abstract_mesh
from jax.sharding import PartitionSpec as P

from calm_jax.tuning import network
from common_jax.backbones import Backbone
from common_jax.backbones.decoder.spec import read_spec
from common_jax.backbones.decoder.weights import abstract_weights
from common_jax.backbones.encoding import row_reader
from common_jax.backbones.execution import choose_execution
from common_jax.errors import InputError
from common_jax.training.mesh import SHARDS, make_mesh, shard_count
from common_jax.training.stages import Compiled, device_bytes
from common_jax.training.step import TrainStep, adamw
from common_jax.training.topologies import abstract_devices, usable_bytes
from experiments.benchmarks.calm.job import LEARNING_RATES, SCHEDULE_STEPS, WEIGHT_DECAY, lora_of
from experiments.benchmarks.hlo import count_collectives, kernel_bytes
from experiments.benchmarks.model_configs import model_config
from experiments.benchmarks.records import QUESTIONS
from experiments.benchmarks.reporting import columns, plots
from experiments.benchmarks.reporting.report import Report, Section
from experiments.benchmarks.settings import Settings
from experiments.markdown import Column, Row

_COLUMNS = (
    Column("Program", "label"),
    Column("Weights GiB", "weight_bytes", columns.gibibytes),
    Column("State and batch GiB", "state_bytes", columns.gibibytes),
    Column("Temporaries GiB", "temporary_bytes", columns.gibibytes),
    Column("Total GiB", "total_bytes", columns.gibibytes),
    Column("Device GiB", "device_bytes", columns.gibibytes),
    Column("Fits", "fits", lambda fits: "yes" if fits else "no"),
    Column("Kernels", "kernels", columns.number),
    Column("GB moved", "moved_bytes", columns.gigabytes),
    Column("Kernels a layer", "layer_kernels"),
    Column("GB a layer", "layer_bytes", columns.gigabytes),
    Column("Collectives", "collectives", columns.traffic),
    Column("Compile CPU s", "compile_seconds", columns.number),
    Column("Reason", "reason"),
)
_NOTES = (
    "Compiled, not run. Memory is the compiler's count for one device, against what JAX takes: on "
    "a GPU, 75% of its memory. A collective's size is that of its result on one device.",
    "Bytes moved are each kernel's operands and results, with no cache. A layer's are those of a "
    "middle one's programs, where the model is deep enough to run a layer at a time.",
    "To use less, add --remat, lower --token_budget, or split the weights with --fsdp or --tensor.",
)


@dataclasses.dataclass(frozen=True)
class AbstractStep:
    """A step with the shapes and shardings of its arguments, and no arrays."""

    step: TrainStep
    decoder: Any
    mesh: Mesh
    state: Any
    frozen: Any
    microbatch: Any

    def compile(self, program: str) -> Compiled:
        """`TrainStep`'s "accumulate" or "apply", or "score" for a row with no gradient."""
        state, step = self.state, self.step
        staged = step.accumulate
        arguments: tuple = state.sums, state.params, self.frozen, self.microbatch
        if program == "apply":
            staged, arguments = step.apply, (state, _replicated(step.optimizer, self.mesh))
        elif program == "score":
            rows, variables = self.microbatch.rows, {"params": self.frozen["weights"]}
            staged = row_reader(self.decoder, by_token=False)
            arguments = variables | {"lora": state.params["lora"]}, rows
        with use_abstract_mesh(self.mesh.abstract_mesh):
            return staged.compile(*arguments)


def run(report: Report, deadline: float) -> None:
    settings = report.settings
    step = abstract_step(settings)
    execution = step.decoder.execution
    capacity = usable_bytes(step.mesh.devices.flat[0]) or report.hardware["device_bytes"]
    report.subject = (
        f"{settings.model}'s shapes, {step.decoder.spec.depth} layers, {execution.dtype}"
    )
    described = {
        "accelerator": settings.accelerator,
        "mesh": dict(step.mesh.shape),
        "attention": execution.attention,
        "remat": execution.remat,
        "row_tokens": len(step.microbatch.rows.tokens) // shard_count(step.mesh),
    }
    axes = ", ".join(f"{axis} {size}" for axis, size in step.mesh.shape.items())
    summary = (
        f"For {settings.devices} x {settings.accelerator} ({axes}), with rows of "
        f"{described['row_tokens']:,} tokens, remat {'on' if execution.remat else 'off'}, "
        f"{settings.pooling} pooling and {execution.attention} attention."
    )
    section = Section(_COLUMNS, (summary, *_NOTES), {"memory": plots.memory})
    report.sections["plan"] = section
    for program in ("accumulate", "apply", "score"):
        section.cases[program] = [described | plan_program(step, program, capacity)]
        report.save()


def abstract_step(settings: Settings) -> AbstractStep:
    """With a full row on each shard, holding as many question records as a step has."""
    spec, mesh = read_spec(model_config(settings.model, settings.layers)), _mesh(settings)
    budget = settings.token_budget or None
    execution = choose_execution(spec, mesh, settings.dtype, "auto", settings.remat, budget)
    backbone = Backbone(settings.model, spec, execution, abstract_weights(spec, execution))
    lora = lora_of(spec, settings)
    decoder = backbone.network(lora)
    optimizer = adamw(LEARNING_RATES, WEIGHT_DECAY, SCHEDULE_STEPS)
    step = TrainStep(network.Loss(decoder), optimizer, mesh)

    def sharded(x: Any) -> Any:
        shape = shard_count(mesh) * len(x), *x.shape[1:]
        return jax.ShapeDtypeStruct(shape, x.dtype, sharding=NamedSharding(mesh, P(SHARDS)))

    tokens, records = backbone.default_token_budget, settings.records
    targets: tuple = np.zeros(records, np.int32), np.zeros(records, np.float32)
    own = np.array([[0, 1]]) if settings.pooling == "mean" else None
    shard: tuple = (
        backbone.tree([[0]], own=own).pack(np.array([0]), tokens, min(records * QUESTIONS, tokens)),
        np.zeros((records, QUESTIONS), np.int32),
        network.Targets(*targets),
    )
    shards: tuple = jax.tree.map(sharded, shard)
    microbatch = network.PackedRecords(*shards, seed=_replicated(np.uint32(0), mesh))  # type: ignore[misc]
    params = network.initial_params(decoder, QUESTIONS, np.full(2, 0.5), settings.seed)
    standardiser = network.fit_standardiser(np.ones((1, QUESTIONS, spec.hidden), np.float32))
    frozen = {"weights": backbone.weights, "standardiser": _replicated(standardiser, mesh)}
    state = _replicated(step.abstract_state(params), mesh)
    return AbstractStep(step, decoder, mesh, state, frozen, microbatch)


def plan_program(step: AbstractStep, program: str, capacity: int) -> Row:
    """The memory of one device while a program runs, whether or not the program reads all of it."""
    row: Row = {"contender": "ours", "label": program, "status": "ok", "device_bytes": capacity}
    started = time.process_time()
    try:
        compiled = step.compile(program)
    except jax.errors.JaxRuntimeError as error:
        # The TPU compiler refuses a program that does not fit.
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        return row | {"status": "refused", "fits": False, "reason": str(error).partition("\n")[0]}
    seconds, texts = time.process_time() - started, compiled.texts
    sizes = {
        "weight_bytes": device_bytes(step.frozen),
        "state_bytes": device_bytes((step.state, step.microbatch)),
        "temporary_bytes": compiled.temporary_bytes,
    }
    total = sum(sizes.values())
    return (row | sizes | _traffic(texts)) | {
        "total_bytes": total,
        "fits": total <= capacity,
        "collectives": count_collectives(texts),
        "compile_seconds": seconds,
    }


def _traffic(texts: list[str]) -> Row:
    """A layer's programs are those that are called most often, if any is called twice."""
    calls = collections.Counter(texts)
    found = {text: kernel_bytes(text).values() for text in calls}
    every = [size for text in texts for size in found[text]]
    row: Row = {"kernels": len(every), "moved_bytes": sum(every)}
    if (most := max(calls.values())) > 1:
        layer = [size for text in calls if calls[text] == most for size in found[text]]
        row |= {"layer_kernels": len(layer), "layer_bytes": sum(layer)}
    return row


def _replicated(tree: Any, mesh: Mesh) -> Any:
    sharding = NamedSharding(mesh, P())
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), tree)


def _mesh(settings: Settings) -> Mesh:
    if settings.accelerator != "cpu":
        devices = abstract_devices(settings.accelerator, settings.devices)
    elif len(devices := jax.devices("cpu")[: settings.devices]) < settings.devices:
        raise InputError(
            f"JAX sees {len(devices)} CPU device(s). Set JAX_NUM_CPU_DEVICES={settings.devices}."
        )
    if settings.devices % (settings.fsdp * settings.tensor):
        raise InputError(
            f"--fsdp x --tensor = {settings.fsdp} x {settings.tensor} does not divide "
            f"--devices={settings.devices}. Change one of them."
        )
    return make_mesh(None, settings.fsdp, settings.tensor, devices)
