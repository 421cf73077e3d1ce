import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from experiments.benchmarks.calm.in_torch import load_model
from experiments.benchmarks.calm.work import Work, count_work, needed_flops, paper_costs
from experiments.benchmarks.records import records_of_lengths
from experiments.benchmarks.settings import Settings


def text(*ids):
    return np.array(ids, np.int32).tobytes()


TEXTS = [text(5, 6, 0), text(9, 0), text(5, 6, 7, 0), text(5, 6, 0)]


@pytest.mark.parametrize(
    ("rows", "share", "depths", "pooled"),
    [
        ([TEXTS], False, [1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4], [2, 3, 3, 4]),
        ([TEXTS], True, [1, 1, 2, 2, 3, 3, 4], [2, 3, 4]),
        ([TEXTS[:2], TEXTS[2:]], True, [1, 1, 1, 2, 2, 2, 3, 3, 3, 4], [2, 3, 3, 4]),
    ],
)
def test_a_prefix_counts_once_in_each_row_that_shares_it(rows, share, depths, pooled):
    work = count_work(rows, share)
    assert (work.tokens, sorted(work.depths), sorted(work.pooled_depths)) == (12, depths, pooled)


@pytest.mark.parametrize("backward", [False, True])
def test_with_every_token_pooled_the_flops_are_those_that_torch_counts(tiny_model, backward):
    job = tiny_model.job(Settings(), [(text(0),)])
    model = load_model(job, torch.device("cpu"), "eager")
    with FlopCounterMode(display=False) as counter:
        states = model(input_ids=torch.arange(10)[None], use_cache=False).last_hidden_state
        if backward:
            states.sum().backward()
    rotations = sum(
        sum(counts.values())
        for module, counts in counter.get_flop_counts().items()
        if module.endswith("rotary_emb")
    )
    # Eager attention multiplies all 10 x 10 pairs, as if every token were the tenth.
    work = Work(10, np.full(10, 10), np.full(10, 10))
    assert needed_flops(tiny_model.spec, 8, work, backward) == counter.get_total_flops() - rotations


def test_the_last_layer_is_credited_with_keys_and_values_only_for_other_tokens(tiny_model):
    every, one = (Work(3, np.arange(1, 4), np.array(pooled)) for pooled in ([1, 2, 3], [3]))
    q_o_and_mlp = 2 * 32 * 64 + 3 * 32 * 48
    skipped = 2 * 2 * q_o_and_mlp + 4 * (1 + 2) * 64
    flops = [needed_flops(tiny_model.spec, 0, work, backward=False) for work in (every, one)]
    assert flops[0] - flops[1] == skipped


def test_the_papers_costs_are_summed_over_records():
    records = records_of_lengths(np.array([[2, 3, 5], [1, 1, 1]]), 100, 0)
    assert paper_costs(records) == {"ideal_cost": 41, "padded_cost": 78, "packed_cost": 109}
