"""The frozen recipe as a scikit-learn user would write it."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.model_selection import GridSearchCV

from experiments.benchmarks.job.table import MAX_TOKENS, Columns, TableJob
from experiments.markdown import Row

_PENALTIES = {"C": [0.03, 0.3, 3]}


def regression(job: TableJob, read: Callable[[Columns], Float[np.ndarray, "texts hidden"]]) -> Row:
    """On each column's mean states and TF-IDF, or its numbers, with one penalty from three folds.

    The seconds leave out `read`.
    """
    texts = pd.concat([job.train.texts, job.validation.texts, job.test.texts])
    labels, blocks, reading = np.r_[job.train.labels, job.validation.labels], [], 0.0
    known, started = slice(len(labels)), time.perf_counter()
    for name, cells in texts.items():
        numbers = pd.to_numeric(cells, errors="coerce")
        if numbers.notna().sum() == cells.ne("").sum():
            standard = (numbers - numbers[known].mean()) / numbers[known].std()
            blocks.append(np.c_[standard.fillna(0), numbers.isna()])
            continue
        codes, distinct = pd.factorize(cells)
        reading -= time.perf_counter()
        states = read([(f"{name}:", list(distinct))])[codes]
        reading += time.perf_counter()
        states -= states[known].mean(axis=0)
        words = TfidfVectorizer(ngram_range=(1, 2), token_pattern=r"\w+|^$", min_df=2)
        blocks += [
            states / (np.linalg.norm(states[known], axis=1).mean() or 1),
            words.fit(cells[known]).transform(cells),
        ]
    features = sparse.hstack(list(map(sparse.csr_array, blocks)), "csr", np.float32)
    search = GridSearchCV(LogisticRegression(), _PENALTIES, scoring="neg_log_loss", cv=3, n_jobs=-1)
    search.fit(features[known], labels)
    seconds = time.perf_counter() - started - reading
    risks = search.decision_function(features[len(labels) :])
    return {"seconds": seconds, "auc_pr": average_precision_score(job.test.labels, risks)}


def convex_fit(job: TableJob, cache: str) -> Row:
    """On the states that calm-jax has left in `cache`."""
    from common_jax.backbones import load_backbone
    from common_jax.backbones.encoder import Encoder

    encoder = Encoder(load_backbone(job.checkpoint, job.settings.layers or None))
    return regression(job, lambda columns: encoder.states(columns, MAX_TOKENS, cache=Path(cache)))
