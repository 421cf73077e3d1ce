"""The traffic between devices in a compiled program, read from its HLO text."""

import math
import re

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
_INSTRUCTION = re.compile(
    rf"^\s*(?:ROOT )?\S+ = (?P<result>[^=]*?) (?P<kind>{'|'.join(_KINDS)})(?:-done)?\((?P<rest>.*)",
    re.M,
)
_ARRAY = re.compile(r"\b(pred|[a-z]+(\d+)\w*)\[([\d,]*)\]")
# A TPU overlaps a collective with other work by repeating it in each fusion that advances it.
_CHAIN = re.compile(r'chain_id="(\d+)"')
_COMMENT = re.compile(r"/\*.*?\*/")


def count_collectives(hlo: str) -> dict[str, dict[str, int]]:
    """For each kind in `compiled.as_text()`, its "count" and its results' "bytes" on each device.

    A collective inside a loop counts once.
    """
    totals: dict[str, dict[str, int]] = {}
    chains = set()
    for instruction in _INSTRUCTION.finditer(_COMMENT.sub("", hlo)):
        if chain := _CHAIN.search(instruction["rest"]):
            if chain[1] in chains:
                continue
            chains.add(chain[1])
        bits = sum(
            int(width or 8) * math.prod(int(size) for size in sizes.split(",") if size)
            for _, width, sizes in _ARRAY.findall(instruction["result"])
        )
        total = totals.setdefault(instruction["kind"], {"count": 0, "bytes": 0})
        total["count"] += 1
        total["bytes"] += bits // 8
    return dict(sorted(totals.items()))
