"""Reading and whole jobs in transformers, PEFT and ONNX Runtime. These write no report."""

import dataclasses
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import transformers
from jaxtyping import Float, Int
from sklearn.metrics import average_precision_score

from experiments.benchmarks.calm.in_torch import Training, load_base
from experiments.benchmarks.calm.job import Job
from experiments.benchmarks.calm.peft_forms import length_groups, to_device
from experiments.benchmarks.job.in_sklearn import regression
from experiments.benchmarks.job.table import BATCH_SIZE, MAX_TOKENS, Columns, ReadingJob, TableJob
from experiments.benchmarks.timing.torch_device import torch_device
from experiments.benchmarks.timing.worker import Contender, Unavailable
from experiments.markdown import Row

Tokens = Int[np.ndarray, "texts tokens"]

_SCORED_AT_ONCE = 256
_SHARE_TO_TUNE_ON = 4


class Reading(Contender):
    """Each distinct text once, in padded groups of like length, to the mean of its own states."""

    def __init__(self, job: ReadingJob) -> None:
        self._job, self._device = job, torch_device(job.settings.platform)
        self._model = load_base(job.checkpoint, job.settings, "sdpa").to(self._device).eval()
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(job.checkpoint)
        self._group_tokens = job.settings.group_tokens[0]

    def outputs(self) -> list[np.ndarray]:
        return [self.means(self._job.columns)]

    def warm_up(self) -> None:
        some = [(lead, texts[::_SHARE_TO_TUNE_ON]) for lead, texts in self._job.columns]

        def seconds(size: int) -> float:
            self._group_tokens, started = size, time.perf_counter()
            self.means(some)
            return time.perf_counter() - started

        if len(sizes := self._job.settings.group_tokens) > 1:
            self._group_tokens = min(sizes, key=lambda size: min(seconds(size), seconds(size)))

    def run(self, turn: int) -> None:
        self.outputs()

    def facts(self) -> dict[str, Any]:
        return {"group_tokens": self._group_tokens}

    @torch.inference_mode()
    def means(self, columns: Columns) -> Float[np.ndarray, "texts hidden"]:
        leads = [len(lead) + 1 for lead, texts in columns for _ in texts]
        lines = [f"{lead} {text}" for lead, texts in columns for text in texts]
        found = self._tokenizer(lines, return_offsets_mapping=True)
        lengths = list(map(len, found["input_ids"]))
        means = np.zeros((len(lines), self._model.config.hidden_size), np.float32)
        for group in length_groups(lengths, self._group_tokens):
            ids, filled, own = np.zeros((3, len(group), lengths[group[0]]), np.int64)
            for row, index in enumerate(group):
                tokens = row, slice(lengths[index])
                ids[tokens], filled[tokens] = found["input_ids"][index], 1
                own[tokens] = np.array(found["offset_mapping"][index])[:, 1] > leads[index]
            shares = (own / own.sum(1, keepdims=True).clip(1)).astype(np.float32)
            states = self._states(ids, filled).float()
            means[group] = torch.einsum("gt,gth->gh", to_device(shares, self._device), states).cpu()
        return means

    def _states(self, ids: Tokens, filled: Tokens) -> Float[torch.Tensor, "texts tokens hidden"]:
        """A decoder's tokens cannot see the padding after them, so it needs no mask."""
        mask = to_device(filled, self._device) if self._is_encoder else None
        return self._model(to_device(ids, self._device), mask, use_cache=False).last_hidden_state

    @property
    def _is_encoder(self) -> bool:
        return "bert" in self._model.config.model_type


class OnnxReading(Reading):
    """The same through ONNX Runtime, after its optimiser for transformers has fused the graph."""

    def __init__(self, job: ReadingJob, quantised: bool = False) -> None:
        import onnx
        import onnxruntime
        from onnxruntime.quantization import quantize_dynamic
        from onnxruntime.transformers.optimizer import optimize_model

        exact = dataclasses.replace(job.settings, dtype="float32")
        super().__init__(dataclasses.replace(job, settings=exact))
        if self._model.config.model_type != "bert":
            raise Unavailable("only a BERT is exported to ONNX")
        config, ones = self._model.config, torch.ones(2, 8, dtype=torch.int64)
        axes = {name: {0: "texts", 1: "tokens"} for name in ("ids", "filled", "states")}
        with tempfile.TemporaryDirectory() as folder:
            path = str(Path(folder, "model.onnx"))
            names = {"input_names": ["ids", "filled"], "output_names": ["states"]}
            torch.onnx.export(
                _Exported(self._model),
                (ones, ones),
                path,
                dynamic_axes=axes,
                dynamo=False,
                opset_version=17,
                **names,
            )
            fused = optimize_model(path, "bert", config.num_attention_heads, config.hidden_size)
            self._fused = {
                name: n for name, n in fused.get_fused_operator_statistics().items() if n
            }
            fused.save_model_to_file(path)
            if quantised:
                quantize_dynamic(
                    path, path, extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT}
                )
            self._session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"fused_operators": self._fused}

    def _states(self, ids: Tokens, filled: Tokens) -> Float[torch.Tensor, "texts tokens hidden"]:
        return torch.from_numpy(self._session.run(None, {"ids": ids, "filled": filled})[0])


class _Exported(torch.nn.Module):
    """A BERT with its attention in the form that ONNX Runtime's optimiser can fuse."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.eval()

    def forward(self, ids: torch.Tensor, filled: torch.Tensor) -> torch.Tensor:
        heads, width = self.model.config.num_attention_heads, self.model.config.hidden_size
        x, hidden = self.model.embeddings(ids), (1.0 - filled[:, None, None].float()) * -1e4
        for layer in self.model.encoder.layer:
            own = layer.attention.self
            q, k, v = (
                project(x).view(x.shape[0], x.shape[1], heads, width // heads).transpose(1, 2)
                for project in (own.query, own.key, own.value)
            )
            weights = (q @ k.transpose(-1, -2) / (width // heads) ** 0.5 + hidden).softmax(-1)
            mixed = (weights @ v).transpose(1, 2).reshape(x.shape[0], x.shape[1], width)
            x = layer.feed_forward_chunk(layer.attention.output(mixed, x))
        return x


def frozen_job(job: TableJob) -> Row:
    """Logistic regression on the mean states that transformers gives."""
    reader = Reading(ReadingJob(job.settings, job.checkpoint, []))
    return {"auc_pr": regression(job, reader.means)["auc_pr"]}


def lora_job(job: TableJob) -> Row:
    """The paper's recipe: a balanced subsample, validation after each epoch, and the best one."""
    parts, settings = (job.train, job.validation, job.test), job.settings
    texts, labels = pd.concat([p.texts for p in parts]), np.concatenate([p.labels for p in parts])
    tokenizer = transformers.AutoTokenizer.from_pretrained(job.checkpoint)
    columns = [
        [
            np.array([*ids[: MAX_TOKENS - 1], tokenizer.eos_token_id], np.int32).tobytes()
            for ids in tokenizer([f"{name}: {text}".strip() for text in cells])["input_ids"]
        ]
        for name, cells in texts.items()
    ]
    hidden = transformers.AutoConfig.from_pretrained(job.checkpoint).get_text_config().hidden_size
    heads = {
        "weights": np.zeros((len(columns), hidden, 2), "float32"),
        "bias": np.zeros(2, "float32"),
    }
    params, records = {"lora": job.adapters, "heads": heads}, list(zip(*columns, strict=True))
    peer = Training(Job(settings, job.checkpoint, params, records, labels), "grouped")
    train, validation, test = np.split(
        np.arange(len(labels)), np.cumsum([len(part.labels) for part in parts[:2]])
    )
    random = np.random.default_rng(settings.seed)
    classes = [random.permutation(train[job.train.labels == label]) for label in (0, 1)]
    balanced = np.concatenate([members[: min(map(len, classes))] for members in classes])

    def score(records: np.ndarray) -> float:
        batches = np.array_split(records, -(-len(records) // _SCORED_AT_ONCE))
        logits = np.concatenate([peer.logits_without_dropout(batch) for batch in batches])
        return float(average_precision_score(labels[records], logits[:, 1] - logits[:, 0]))

    epochs = []
    for _ in range(settings.epochs):
        for batch in np.array_split(random.permutation(balanced), -(-len(balanced) // BATCH_SIZE)):
            peer.update(batch)
        epochs.append((score(validation), [weight.detach().clone() for weight in peer.trained]))
    for weight, best in zip(peer.trained, max(epochs, key=lambda epoch: epoch[0])[1], strict=True):
        weight.data = best
    return {"auc_pr": score(test)}
