"""The job suite in transformers, PEFT and scikit-learn. These write no report."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
import transformers
from jaxtyping import Float
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.model_selection import GridSearchCV

from experiments.benchmarks.calm.in_torch import Training, load_base
from experiments.benchmarks.calm.job import Job
from experiments.benchmarks.calm.peft_forms import length_groups, to_device
from experiments.benchmarks.job.table import BATCH_SIZE, MAX_TOKENS, TableJob
from experiments.benchmarks.timing.torch_device import torch_device
from experiments.benchmarks.timing.worker import Contender

_PENALTIES = {"C": [0.03, 0.3, 3]}
_SCORED_AT_ONCE = 256


class Reading(Contender):
    """Each distinct text once, in padded groups of like length, to the mean of its own states."""

    def __init__(self, job: TableJob) -> None:
        self._job, self._device = job, torch_device(job.settings.platform)
        self._model = load_base(job.checkpoint, job.settings, "sdpa").to(self._device).eval()
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(job.checkpoint)

    def outputs(self) -> list[np.ndarray]:
        return [np.concatenate([self.means(*each) for each in self._job.columns(checked=True)])]

    def run(self, turn: int) -> None:
        for lead, texts in self._job.columns():
            self.means(lead, texts)

    @torch.inference_mode()
    def means(self, lead: str, texts: Sequence[str]) -> Float[np.ndarray, "texts hidden"]:
        lines = self._tokenizer([f"{lead} {text}" for text in texts], return_offsets_mapping=True)
        lengths = list(map(len, lines["input_ids"]))
        means = np.zeros((len(texts), self._model.config.hidden_size), np.float32)
        for group in length_groups(lengths, self._job.settings.group_tokens[0]):
            ids, own = np.zeros((2, len(group), lengths[group[0]]), np.int64)
            for row, index in enumerate(group):
                ids[row, : lengths[index]] = lines["input_ids"][index]
                ends = np.array(lines["offset_mapping"][index])[:, 1]
                own[row, : lengths[index]] = ends > len(lead) + 1
            states = self._model(to_device(ids, self._device), use_cache=False).last_hidden_state
            counts = own.sum(1, keepdims=True).clip(1)
            shares = to_device((own / counts).astype(np.float32), self._device)
            means[group] = torch.einsum("gt,gth->gh", shares, states.float()).cpu()
        return means


def frozen_job(job: TableJob) -> float:
    """Logistic regression on each column's mean states and TF-IDF, tuned over three folds."""
    texts = pd.concat([job.train.texts, job.validation.texts, job.test.texts])
    labels, reader, blocks = np.r_[job.train.labels, job.validation.labels], Reading(job), []
    known = slice(len(labels))
    for name, cells in texts.items():
        codes, distinct = pd.factorize(cells)
        states = reader.means(f"{name}:", list(distinct))[codes]
        states -= states[known].mean(axis=0)
        words = TfidfVectorizer(ngram_range=(1, 2), token_pattern=r"\w+|^$").fit(cells[known])
        blocks += [
            states / (np.linalg.norm(states[known], axis=1).mean() or 1),
            words.transform(cells),
        ]
    features = sparse.hstack(blocks, format="csr")
    search = GridSearchCV(LogisticRegression(), _PENALTIES, scoring="neg_log_loss", cv=3)
    risks = search.fit(features[known], labels).decision_function(features[len(labels) :])
    return float(average_precision_score(job.test.labels, risks))


def lora_job(job: TableJob) -> float:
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
    return score(test)
