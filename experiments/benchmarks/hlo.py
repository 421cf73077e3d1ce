"""A compiled program's kernels, the bytes that they move and its collectives, read from its HLO."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

_COMPUTATION = re.compile(r"^(ENTRY )?(%\S+) \(.*?\{\n(.*?)^\}", re.M | re.S)
_INSTRUCTION = re.compile(r"^\s*(?:ROOT )?(%\S+) = (.*?) ([a-z\-]+)\((.*?)\)(.*)", re.M)
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+)\w*)\[([\d,]*)\]")
_COMMENT = re.compile(r"/\*.*?\*/")
_NO_KERNEL = ("parameter", "constant", "bitcast", "tuple", "get-tuple-element")
_KINDS = (
    "all-gather",
    "all-reduce",
    "all-to-all",
    "collective-broadcast",
    "collective-permute",
    "ragged-all-to-all",
    "reduce-scatter",
)

# An asynchronous collective is read at its end, whose result holds no operands or scratch space.
_COLLECTIVE = re.compile(
    rf"^\s*(?:ROOT )?\S+ = (?P<result>[^=]*?) (?P<kind>{'|'.join(_KINDS)})(?:-done)?\((?P<rest>.*)",
    re.M,
)
# A TPU overlaps a collective with other work by repeating it in each fusion that advances it.
_CHAIN = re.compile(r'chain_id="(\d+)"')


class _Instruction(NamedTuple):
    result: str
    kind: str
    operands: str
    rest: str


def _array_bytes(shapes: str) -> int:
    """The size of all the arrays in a result's type."""
    bits = sum(
        int(width or 8) * math.prod(int(size) for size in sizes.split(",") if size)
        for width, sizes in _ARRAY.findall(shapes)
    )
    return bits // 8


def kernel_bytes(hlo: str) -> dict[str, int]:
    """Each kernel writes its result and reads each operand once, or the slices of it that it uses.

    Caches are ignored, and a loop counts as one kernel.
    """
    computations = {
        "entry" if entry else name: {
            found[0]: _Instruction(*found[1:]) for found in _INSTRUCTION.findall(body)
        }
        for entry, name, body in _COMPUTATION.findall(_COMMENT.sub("", hlo))
    }
    entry, found = computations["entry"], {}
    for name, instruction in entry.items():
        if instruction.kind in _NO_KERNEL:
            continue
        operands = re.findall(r"%[\w.\-]+", instruction.operands)
        reads = [_array_bytes(entry[operand].result) for operand in operands]
        if instruction.kind == "fusion" and (call := re.search(r"calls=([^,]+)", instruction.rest)):
            reads = _bytes_read(computations[call[1]])
        found[name] = sum(reads) + _array_bytes(instruction.result)
    return found


def _bytes_read(fusion: dict[str, _Instruction]) -> list[int]:
    users: dict[str, list[str]] = {name: [] for name in fusion}
    for name, instruction in fusion.items():
        for operand in re.findall(r"%[\w.\-]+", instruction.operands):
            users[operand].append(name)

    def used(name: str) -> int:
        whole, parts = _array_bytes(fusion[name].result), []
        for user in users[name]:
            if fusion[user].kind in ("slice", "gather", "dynamic-slice"):
                parts.append(_array_bytes(fusion[user].result))
            else:
                parts.append(used(user) if fusion[user].kind == "bitcast" else whole)
        return min(whole, sum(parts)) if parts else whole

    return [used(name) for name, instruction in fusion.items() if instruction.kind == "parameter"]


def count_collectives(programs: Sequence[str]) -> dict[str, dict[str, int]]:
    """For each kind in these programs' HLO, its "count" and its results' "bytes" on each device.

    A collective inside a loop counts once.
    """
    totals: dict[str, dict[str, int]] = {}
    for hlo in programs:
        chains = set()
        for instruction in _COLLECTIVE.finditer(_COMMENT.sub("", hlo)):
            if chain := _CHAIN.search(instruction["rest"]):
                if chain[1] in chains:
                    continue
                chains.add(chain[1])
            total = totals.setdefault(instruction["kind"], {"count": 0, "bytes": 0})
            total["count"] += 1
            total["bytes"] += _array_bytes(instruction["result"])
    return dict(sorted(totals.items()))
