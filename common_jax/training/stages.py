"""Runs a function of many like layers as a few programs, so that depth costs no compiling.

A loop inside one program would do that too, but it needs a stacked copy of the weights and copies
every activation in and out of a stack. Here the function is traced once, gradient and all, and cut
at each call of a `layer`. Like layers then call one program, and the host enqueues the calls.
"""

import dataclasses
import functools
import itertools
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from calm_kernels.compiling import jit_for
from common_jax.training.mesh import mesh_platform, replicate

_LAYER = "layer"


def layer(function: Callable) -> Callable:
    """Marks a function whose calls `Staged` may run alone. Its first argument is static."""
    function.__name__ = _LAYER
    return jax.jit(function, static_argnums=0)


class Compiled(NamedTuple):
    """The program of each call, in order, and the most bytes that they add on one device."""

    programs: list[jax.stages.Compiled]
    temporary_bytes: int

    @property
    def texts(self) -> list[str]:
        """Each call's optimised HLO."""
        return [program.as_text() or "" for program in self.programs]


class Staged:
    """`jax.jit(function)`, in stages if that spares a third of the layers their compiling."""

    def __init__(self, function: Callable, mesh: Mesh, **jit_options: Any) -> None:
        self._whole, self._mesh = jit_for(mesh_platform(mesh), function, **jit_options), mesh
        self._plans: dict[Any, _Plan | None] = {}
        self._have_run, self._first_run = set[Any](), threading.Lock()

    def __call__(self, *arguments: Any) -> Any:
        if (shapes := _shapes(arguments)) in self._have_run:
            return self._run(shapes, arguments)
        with self._first_run:  # Each thread would otherwise compile the same programs.
            results = self._run(shapes, arguments)
            self._have_run.add(shapes)
        return results

    def _run(self, shapes: Any, arguments: tuple) -> Any:
        if (plan := self._plan(shapes, arguments)) is None:
            results = self._whole(*arguments)
            return results if self._mesh.size == 1 else self._paced(results)
        if plan.placed is None:
            plan.placed = replicate(plan.constants, self._mesh)
        return plan.run(
            plan.placed, arguments, lambda stage, inputs, _: self._paced(stage.program(*inputs))
        )

    def _paced(self, results: Any) -> Any:
        """A CPU device takes 32 programs at a time, and each further one holds a thread of XLA's.

        Running ahead would starve the other threads' rows, or leave a collective with no thread.
        """
        return jax.block_until_ready(results) if mesh_platform(self._mesh) == "cpu" else results

    def compile(self, *arguments: Any) -> Compiled:
        """Arguments may be shapes with shardings. A later call finds these programs compiled."""
        if (plan := self._plan(_shapes(arguments), arguments)) is None:
            program = self._whole.lower(*arguments).compile()
            return Compiled([program], _added_bytes(program))
        programs, peaks = [], []
        given = {*plan.jaxpr.constvars, *plan.jaxpr.invars}

        def compile_stage(stage: _Stage, inputs: list[Any], live: dict[Any, Any]) -> list[Any]:
            lowered = stage.program.lower(*inputs)
            programs.append(program := lowered.compile())
            held = device_bytes([value for name, value in live.items() if name not in given])
            peaks.append(held + _added_bytes(program))
            return [
                jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding, weak_type=x.weak_type)
                for x, sharding in zip(lowered.out_info, program.output_shardings, strict=True)
            ]

        everywhere = NamedSharding(self._mesh, P())
        constants = [
            jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=everywhere) for x in plan.constants
        ]
        plan.run(constants, arguments, compile_stage)
        return Compiled(programs, max(peaks))

    def _plan(self, shapes: Any, arguments: tuple) -> "_Plan | None":
        if shapes not in self._plans:
            self._plans[shapes] = _cut(self._whole.trace(*arguments), mesh_platform(self._mesh))
        return self._plans[shapes]


def device_bytes(tree: Any) -> int:
    """What these arrays, or shapes with shardings, take on one device."""
    return sum(
        int(np.prod(leaf.sharding.shard_shape(leaf.shape))) * leaf.dtype.itemsize
        for leaf in jax.tree.leaves(tree)
    )


class _Stage(NamedTuple):
    program: Any
    inputs: Sequence[Any]
    outputs: Sequence[Any]


@dataclasses.dataclass
class _Plan:
    jaxpr: Any
    constants: list[np.ndarray]
    stages: list[_Stage]
    structure: Any  # of the results
    placed: list[Any] | None = None  # the constants, on the devices

    @functools.cached_property
    def _spent(self) -> list[list[Any]]:
        """For each stage, the values that no later one reads."""
        last = {v: n for n, stage in enumerate(self.stages) for v in _variables(stage.inputs)}
        last |= dict.fromkeys(_variables(self.jaxpr.outvars), len(self.stages))
        return [
            [v for v in _variables([*stage.inputs, *stage.outputs]) if last.get(v, n) == n]
            for n, stage in enumerate(self.stages)
        ]

    def run(self, constants: list[Any], arguments: tuple, call: Callable) -> Any:
        live = dict(zip(self.jaxpr.constvars, constants, strict=True))
        live |= zip(self.jaxpr.invars, jax.tree.leaves(arguments), strict=True)

        def read(names: Sequence[Any]) -> list[Any]:
            return [name.val if isinstance(name, core.Literal) else live[name] for name in names]

        for stage, spent in zip(self.stages, self._spent, strict=True):
            live |= zip(stage.outputs, call(stage, read(stage.inputs), live), strict=True)
            for name in spent:
                del live[name]
        return self.structure.unflatten(read(self.jaxpr.outvars))


def _cut(traced: Any, platform: str) -> _Plan | None:
    """A stage for each layer's call, and one for each run of equations between them."""
    jaxpr, stages = traced.jaxpr.jaxpr, []
    bodies = [equation.params["jaxpr"] for equation in filter(_is_layer, jaxpr.eqns)]
    if not bodies or 3 * len(set(bodies)) > 2 * len(bodies):
        return None
    last_read = {v: n for n, equation in enumerate(jaxpr.eqns) for v in _variables(equation.invars)}
    last_read |= dict.fromkeys(_variables(jaxpr.outvars), len(jaxpr.eqns))
    end = 0
    for layers, group in itertools.groupby(jaxpr.eqns, _is_layer):
        equations = list(group)
        end += len(equations)
        if layers:
            for each in equations:
                program = _program(each.params["jaxpr"], platform)
                stages.append(_Stage(program, each.invars, each.outvars))
            continue
        made = _variables([v for equation in equations for v in equation.outvars])
        read = _variables([v for equation in equations for v in equation.invars])
        inputs = [v for v in read if v not in made]
        outputs = [v for v in made if last_read.get(v, 0) >= end]
        part = jaxpr.replace(
            constvars=[],
            invars=inputs,
            outvars=outputs,
            eqns=equations,
            debug_info=jaxpr.debug_info.with_unknown_names(),
        )
        program = jit_for(platform, core.jaxpr_as_fun(core.ClosedJaxpr(part, [])))
        stages.append(_Stage(program, inputs, outputs))
    constants = [np.asarray(constant) for constant in traced.jaxpr.consts]
    return _Plan(jaxpr, constants, stages, jax.tree.structure(traced.out_info))


@functools.lru_cache(256)
def _program(body: Any, platform: str) -> Any:
    """JAX gives like calls one body, whichever function or fit they are in."""
    return jit_for(platform, core.jaxpr_as_fun(body))


def _shapes(arguments: tuple) -> Any:
    leaves, structure = jax.tree.flatten(arguments)
    return structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves)


def _is_layer(equation: Any) -> bool:
    return equation.primitive is core.primitives.jit_p and equation.params["name"] == _LAYER


def _variables(atoms: Sequence[Any]) -> dict[Any, None]:
    return dict.fromkeys(atom for atom in atoms if not isinstance(atom, core.Literal))


def _added_bytes(program: jax.stages.Compiled) -> int:
    memory: Any = program.memory_analysis()
    return memory.temp_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
