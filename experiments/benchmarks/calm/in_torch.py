"""CALM in transformers and PEFT, as a practised user would write it."""

import dataclasses
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import peft
import torch
import transformers
from jaxtyping import Float, Int

from experiments.benchmarks.calm import peft_forms
from experiments.benchmarks.calm.job import (
    LEARNING_RATES,
    LORA_ALPHA,
    WEIGHT_DECAY,
    Job,
    sample_label,
)
from experiments.benchmarks.calm.work import Work, count_work
from experiments.benchmarks.records import Record, Text, texts_of, token_count
from experiments.benchmarks.settings import Settings
from experiments.benchmarks.timing.torch_device import torch_device, wait_for
from experiments.benchmarks.timing.worker import Contender

_BY_RECORD = ("padded", "packed")

transformers.AttentionInterface.register("varlen", peft_forms.variable_length_attention)


class _Peer(Contender):
    """The model, in a form: "padded" or "packed" a record at a time, "grouped" or "varlen"."""

    _label: str | None  # of the sample that a round does

    def __init__(self, job: Job, form: str, compiled: bool = False) -> None:
        self._job, self._form = job, form
        self._device = torch_device(job.settings.platform)
        self._model = load_model(job, self._device, "varlen" if form == "varlen" else "sdpa")
        self._heads, self._bias = (
            torch.tensor(job.params["heads"][name], device=self._device, requires_grad=True)
            for name in ("weights", "bias")
        )
        self._group_tokens, self._compiled = job.settings.group_tokens[0], compiled
        if compiled:
            # The layers are alike, so one compiled layer serves them all.
            for layer in self._model.layers:
                layer.compile(dynamic=True)

    def _choose_group_size(self) -> None:
        def seconds(size: int) -> float:
            self._group_tokens, started = size, time.perf_counter()
            self.run(0)
            return time.perf_counter() - started

        sizes = self._job.settings.group_tokens
        if self._form == "grouped" and len(sizes) > 1:
            self._group_tokens = min(sizes, key=lambda size: min(seconds(size), seconds(size)))

    def facts(self) -> dict[str, Any]:
        chosen = {"group_tokens": self._group_tokens} if self._form == "grouped" else {}
        return {"sample": self._label, **chosen}

    def _states(self, texts: Sequence[Text]) -> Float[torch.Tensor, "texts hidden"]:
        in_bfloat16 = self._job.settings.dtype == "bfloat16"
        with torch.autocast(self._device.type, torch.bfloat16, enabled=in_bfloat16):
            if self._form == "grouped":
                return peft_forms.grouped(self._model, texts, self._group_tokens).float()
            if self._form == "padded":
                return peft_forms.padded(self._model, texts).float()
            return peft_forms.packed(self._model, texts, self._form == "varlen").float()

    def _terms(self, records: Sequence[Record]) -> Float[torch.Tensor, "records components 2"]:
        states = self._states(texts_of(records)).unflatten(0, (len(records), -1))
        return torch.einsum("rch,chk->rck", states, self._heads)

    def _passes(self, records: Int[np.ndarray, "_"]) -> list[Int[np.ndarray, "_"]]:
        return np.split(records, len(records) if self._form in _BY_RECORD else 1)


class Training(_Peer):
    """Collating, the forward and backward passes, clipping and AdamW."""

    def __init__(self, job: Job, form: str, compiled: bool = False) -> None:
        super().__init__(job, form, compiled)
        self._sample = job.settings.sample_records if form in _BY_RECORD else job.settings.records
        self._label = sample_label(self._sample, job.settings.records)
        adapters = [weight for weight in self._model.parameters() if weight.requires_grad]
        self.trained = [*adapters, self._heads, self._bias]
        groups = [
            {"params": adapters, "lr": LEARNING_RATES["lora"]},
            {"params": [self._heads, self._bias], "lr": LEARNING_RATES["heads"]},
        ]
        self._optimizer = torch.optim.AdamW(groups, weight_decay=WEIGHT_DECAY, fused=True)
        if job.settings.remat:
            self._model.gradient_checkpointing_enable({"use_reentrant": False})
        self.losses: list[float] = []

    def outputs(self) -> list[np.ndarray]:
        return [self.logits_without_dropout(self._job.batches()[0][: self._job.checked])]

    def logits_without_dropout(self, records: Int[np.ndarray, "_"]) -> Float[np.ndarray, "_ 2"]:
        self._model.eval()
        with torch.no_grad():
            logits = [self._logits(part) for part in self._passes(records)]
        self._model.train()
        return torch.cat(logits).cpu().numpy()

    def warm_up(self) -> None:
        if self._form in _BY_RECORD and self._device.type == "cpu":
            self.update(self._job.batches()[0][:1])
        else:  # Even on a CPU, the first step of each shape is slower.
            self.run(0)
        self._choose_group_size()

    def run(self, turn: int) -> None:
        losses = [self.update(records) for records in self._job.batches(turn, self._sample)]
        self.losses += torch.stack(losses).tolist()
        wait_for(self._device)

    def work(self, turn: int) -> Work:
        batches = self._job.batches(turn, self._sample)
        return count_work([texts_of(self._job.take(batch)) for batch in batches], share=False)

    def _logits(self, records: Int[np.ndarray, "_"]) -> Float[torch.Tensor, "records 2"]:
        return self._terms(self._job.take(records)).mean(dim=1) + self._bias

    def update(self, records: Int[np.ndarray, "_"]) -> Float[torch.Tensor, ""]:
        total = torch.zeros((), device=self._device)
        for part in self._passes(records):
            labels = peft_forms.to_device(self._job.labels[part], self._device)
            loss = torch.nn.functional.cross_entropy(self._logits(part), labels, reduction="sum")
            (loss / len(records)).backward()
            total += loss.detach() / len(records)
        torch.nn.utils.clip_grad_norm_(self.trained, 1.0)
        self._optimizer.step()
        self._optimizer.zero_grad()
        return total


class Scoring(_Peer):
    """Each component's logits for a sample of the records, with the adapters merged."""

    def __init__(self, job: Job, form: str, compiled: bool = False) -> None:
        super().__init__(job, form, compiled)
        self._model = self._model.merge_and_unload().eval()
        self._sample = np.arange(min(job.settings.sample_records, len(job.records)))
        self._label = sample_label(len(self._sample), len(job.records))

    def outputs(self) -> list[np.ndarray]:
        return [self._score(np.arange(min(self._job.checked, len(self._sample))))]

    def warm_up(self) -> None:
        self.run(0)
        self._choose_group_size()

    def run(self, turn: int) -> None:
        self._score(self._sample)

    def work(self, turn: int) -> Work:
        return count_work([texts_of(self._job.take(self._sample))], share=False)

    @torch.inference_mode()
    def _score(self, records: Int[np.ndarray, "_"]) -> np.ndarray:
        terms = [self._terms(self._job.take(part)) for part in self._passes(records)]
        return torch.cat(terms).cpu().numpy()


class DistinctScoring(Scoring):
    """The same, reading each distinct text once. Finding them and the gather are not charged."""

    def __init__(self, job: Job, form: str) -> None:
        super().__init__(job, form)
        columns = enumerate(zip(*job.records, strict=True))
        distinct = [(owner, text) for owner, column in columns for text in dict.fromkeys(column)]
        size = min(len(self._sample) * len(job.records[0]), len(distinct))
        chosen = np.random.default_rng(job.settings.seed).choice(len(distinct), size, replace=False)
        self._texts = [distinct[index][1] for index in chosen]
        self._owners = np.array([distinct[index][0] for index in chosen])
        self._share = token_count(self._texts) / token_count([text for _, text in distinct])
        self._label = sample_label(size, len(distinct), "distinct texts")

    @torch.inference_mode()
    def run(self, turn: int) -> None:
        heads = self._heads[peft_forms.to_device(self._owners, self._device)]
        torch.einsum("th,thk->tk", self._states(self._texts), heads).cpu()

    def work(self, turn: int) -> Work:
        tokens = self._share * token_count(texts_of(self._job.records))
        return dataclasses.replace(count_work([self._texts], share=False), tokens=tokens)


def load_base(checkpoint: Path, settings: Settings, attention: str) -> Any:
    """The decoder's first layers, without a language-model head."""
    config = transformers.AutoConfig.from_pretrained(checkpoint)
    layers = min(settings.layers or config.num_hidden_layers, config.num_hidden_layers)
    if getattr(config, "layer_types", None):
        config.layer_types = config.layer_types[:layers]
    config.num_hidden_layers = layers
    dtype = getattr(torch, settings.dtype)
    return transformers.AutoModel.from_pretrained(
        checkpoint, config=config, dtype=dtype, attn_implementation=attention
    )


def load_model(job: Job, device: torch.device, attention: str) -> Any:
    """That with the job's adapters, which are float32, as ours are."""
    settings, adapters = job.settings, job.params["lora"]
    model = load_base(job.checkpoint, settings, attention)
    config = peft.LoraConfig(
        r=settings.lora_rank,
        lora_alpha=LORA_ALPHA,
        lora_dropout=settings.lora_dropout,
        target_modules="|".join(
            rf"{layer.replace('_', '.')}\.\w+\.{name.removesuffix('_lora')}"
            for layer, own in adapters.items()
            for name in own
        ),
    )
    model = peft.get_peft_model(model.to(device), config)
    for index, layer in enumerate(model.layers):
        for name, module in layer.named_modules():
            if isinstance(module, peft.tuners.lora.LoraLayer):
                ours = adapters[f"layers_{index}"][f"{name.rpartition('.')[2]}_lora"]
                module.lora_A["default"].weight.data.copy_(torch.from_numpy(ours["a"]))
                module.lora_B["default"].weight.data.copy_(torch.from_numpy(ours["b"]))
                # Under autocast, widening each input to the adapters' type is wasted work.
                module.cast_input_dtype_enabled = False
    return model
