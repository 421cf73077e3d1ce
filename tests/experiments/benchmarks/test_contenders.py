"""Peers must do the same work as we do. Definitions stand in for kernels that need a GPU."""

import dataclasses
import functools
import inspect
import itertools
import pkgutil
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax._src.cudnn import fused_attention_stablehlo as cudnn

from experiments.benchmarks.attention import in_jax, in_torch
from experiments.benchmarks.attention.job import AttentionJob, row_mask
from experiments.benchmarks.calm import in_jax as calm_in_jax
from experiments.benchmarks.calm import in_torch as calm_in_torch
from experiments.benchmarks.calm.peft_forms import length_groups
from experiments.benchmarks.calm.random_model import random_model
from experiments.benchmarks.entries import ENTRIES
from experiments.benchmarks.records import question_records
from experiments.benchmarks.settings import Settings
from experiments.benchmarks.timing import torch_device
from experiments.benchmarks.timing.race import relative_error
from experiments.benchmarks.timing.worker import Contender, Unavailable
from tests.tiny_models import FAMILIES

SETTINGS = Settings(records=3, sample_records=3, lora_dropout=0, group_tokens=(64, 128))


@pytest.fixture
def varlen_on_cpu(monkeypatch):
    """torch's own wrapper and checks, around a loop over the segments."""

    def kernel(q, k, v, offsets, _, longest, __, causal, scale, window, grouped, *unused):
        assert offsets.dtype == torch.int32
        assert longest == offsets.diff().max()
        assert window[1] == 0
        outputs = []
        for start, stop in itertools.pairwise(offsets.tolist()):
            mask = torch.ones(stop - start, stop - start, dtype=torch.bool).tril()
            mask = mask if causal else mask.triu(-window[0])
            segment = (x[start:stop].transpose(0, 1) for x in (q, k, v))
            attend = torch.nn.functional.scaled_dot_product_attention
            outputs.append(attend(*segment, mask, scale=scale, enable_gqa=grouped).transpose(0, 1))
        return torch.cat(outputs), None, None

    monkeypatch.setattr(torch.ops.torch_attn, "_varlen_attn", kernel)


@pytest.fixture(scope="module")
def job(tiny_model):
    return tiny_model.job(SETTINGS, [record[:5] for record in question_records(3, 300, 0)])


@pytest.fixture(scope="module")
def ours(job):
    # So short a schedule has no warm-up, and the peers have none.
    with mock.patch.object(calm_in_jax, "SCHEDULE_STEPS", 2):
        trainer = calm_in_jax.Training(job)
    outputs = trainer.outputs()
    trainer.run(0)
    trainer.run(1)
    return outputs, trainer.losses


@pytest.mark.parametrize("form", ["padded", "packed", "grouped", "varlen"])
def test_peers_have_our_logits_and_our_loss_after_an_update(job, ours, form, varlen_on_cpu):
    outputs, (first, second) = ours
    peer = calm_in_torch.Training(job, form)
    assert relative_error(peer.outputs(), outputs) < 1e-5
    peer.run(0)
    peer.run(1)
    assert peer.losses[0] == pytest.approx(first, rel=1e-5)
    assert peer.losses[0] - peer.losses[1] == pytest.approx(first - second, rel=5e-3)


def test_a_slow_variant_is_timed_on_whole_rows_and_says_so(job):
    job = dataclasses.replace(job, settings=dataclasses.replace(SETTINGS, token_budget=64))
    variant = calm_in_jax.Training(job, share=False)
    assert variant.facts()["sample"] == "2 of 3 records"
    assert (
        variant.work(0).tokens == len(variant.work(0).depths) == variant.facts()["device_tokens"][0]
    )


def test_a_peer_without_our_adapters_would_disagree(job, ours):
    bare = job.params | {"lora": jax.tree.map(np.zeros_like, job.params["lora"])}
    peer = calm_in_torch.Training(dataclasses.replace(job, params=bare), "grouped")
    assert relative_error(peer.outputs(), ours[0]) > 0.01


def test_peers_train_with_dropout_and_in_bfloat16(job, ours):
    settings = dataclasses.replace(SETTINGS, lora_dropout=0.5, dtype="bfloat16", remat=True)
    peer = calm_in_torch.Training(dataclasses.replace(job, settings=settings), "padded")
    assert 1e-4 < relative_error(peer.outputs(), ours[0]) < 0.1
    seen = []
    for module in peer._model.modules():
        if isinstance(module, torch.nn.Dropout) and module.p == 0.5:
            module.register_forward_hook(lambda _, __, out: seen.append((out == 0).float().mean()))
    peer.run(0)
    assert np.mean(seen) == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("family", ["gemma3_text", "phi3"])
def test_windows_and_fused_matrices_reach_the_peers(family, tmp_path, varlen_on_cpu):
    config = FAMILIES[family]()
    config.save_pretrained(tmp_path)
    with random_model(dataclasses.replace(SETTINGS, model=str(tmp_path), layers=2)) as model:
        job = model.job(SETTINGS, [(np.arange(n, 14, dtype=np.int32).tobytes(),) for n in range(3)])
        expected = calm_in_jax.Scoring(job).outputs()
        for form in ("packed", "varlen"):
            assert relative_error(calm_in_torch.Scoring(job, form).outputs(), expected) < 1e-5


def test_every_entry_names_a_contender_that_takes_its_options():
    for entry in itertools.chain(*ENTRIES.values()):
        maker = pkgutil.resolve_name(f"experiments.benchmarks.{entry.maker}")
        inspect.signature(maker).bind("job", **entry.options)
        assert issubclass(maker, Contender)


def test_groups_hold_texts_of_like_length():
    assert length_groups([10, 100, 9, 98, 300, 10], 256) == [[4], [1, 3], [0, 5, 2]]
    assert length_groups([100, 50], 256) == [[0], [1]]


def test_a_sample_visits_every_record_of_the_batch_in_turn(job):
    job = dataclasses.replace(job, settings=Settings(records=4, steps=2))
    turns = [np.array(job.batches(turn, sample=2)).tolist() for turn in range(3)]
    assert turns == [[[0, 1], [4, 5]], [[2, 3], [6, 7]], [[0, 1], [4, 5]]]


def attention_job(mix="notes", backward=True, device_bytes=2**30):
    return AttentionJob(Settings(), row_mask(mix, 200, 0), 4, 2, 16, backward, device_bytes)


def cudnn_by_definition(q, k, v, *, q_seqlen, kv_seqlen, q_offsets, kv_offsets, scale, mask_type):
    halves = (x.astype(jnp.bfloat16) for x in (q, k, v))
    bounds = q_seqlen, kv_seqlen, q_offsets, kv_offsets
    cudnn.check_layout(*halves, None, *bounds, None, None, cudnn.AttentionLayout.BTNH)
    assert mask_type == cudnn.MaskType.PADDING_CAUSAL
    place = jnp.arange(q.shape[1])[:, None]
    inside = (q_offsets[:, :-1] <= place) & (place < q_offsets[:, :-1] + q_seqlen)
    mask = (inside[:, None] & inside[None]).any(-1)[None, None]
    return jax.nn.dot_product_attention(q, k, v, mask=mask, scale=scale, is_causal=True)


@pytest.mark.parametrize("peer", [in_torch.Varlen, in_jax.Cudnn])
def test_packed_gpu_kernels_are_asked_for_the_masked_result(peer, varlen_on_cpu, monkeypatch):
    monkeypatch.setattr(cudnn, "dot_product_attention", cudnn_by_definition)
    expected = in_torch.Masked(attention_job()).outputs()
    assert relative_error(peer(attention_job()).outputs(), expected) < 1e-5
    with pytest.raises(Unavailable, match="prefix tree"):
        peer(attention_job("tree"))


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_flex_attention_is_given_the_trees_mask(monkeypatch):
    job = attention_job("tree", backward=False)
    expected = in_torch.Masked(job).outputs()
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    assert relative_error(in_torch.Flex(job).outputs(), expected) < 1e-5


@pytest.mark.parametrize(
    "dense", [in_torch.Masked, functools.partial(in_jax.Packed, kernel="reference")]
)
def test_dense_attention_is_skipped_where_it_cannot_fit(dense):
    with pytest.raises(Unavailable, match="needs about"):
        dense(attention_job(device_bytes=200_000))


def test_dense_attention_is_skipped_on_a_row_that_would_take_all_the_time():
    job = AttentionJob(Settings(), row_mask("notes", 81920, 0), 4, 2, 16, True, 2**50)
    with pytest.raises(Unavailable, match="timed up to 32,768"):
        in_torch.Masked(job)


def test_an_older_varlen_kernel_gets_a_copy_of_the_keys_for_each_head(varlen_on_cpu, monkeypatch):
    expected = in_torch.Varlen(attention_job()).outputs()
    monkeypatch.setattr(torch_device, "_TAKES_GROUPED_HEADS", False)
    assert relative_error(in_torch.Varlen(attention_job()).outputs(), expected) < 1e-5
