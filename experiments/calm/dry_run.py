"""What `--dry_run` prints: the cohort, the sections and the token counts. It loads no weights."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from ml_collections import ConfigDict

from calm_jax.settings import make_segmenter
from common_jax.backbones.backbone import load_without_weights
from common_jax.data.cohorts.cohort import Cohort
from common_jax.data.reading.cells import component_text
from common_jax.data.splits import SPLITS
from experiments.calm.run import check_config, cohort_columns, make_estimator, read_data
from experiments.command_line.command import warning_list


def describe_calm(config: ConfigDict, logged: Sequence[str] = ()) -> str:
    """Checks the settings and the data as a run would, with the backbone's tokenizer alone.

    `logged` is read last, so it may be a list of warnings that grows meanwhile.
    """
    check_config(config)
    cohort = read_data(config)
    settings = make_estimator(config, cohort.prompts, Path())
    segmenter = make_segmenter(settings, list(cohort.texts))
    spec, tokenizer = load_without_weights(config.backbone.name, config.backbone.num_layers)
    limit, cuts = min(segmenter.max_segment_tokens, spec.max_positions), segmenter.pooling == "eos"
    texts = cohort.texts.map(component_text)
    found = segmenter.tokenise(texts, tokenizer, spec.max_positions)
    tokens = pd.DataFrame(found.uncut_tokens, texts.index, texts.columns)
    parts = {
        "Cohort": "\n".join([cohort.description, *(f"{n:>11,}  {s}" for s, n in cohort.counts)]),
        "Splits": _split_table(cohort),
        "Sections": cohort.section_report or "The columns are the components; none is split.",
        f"Tokens, with each prompt, by the tokenizer of {config.backbone.name}": _token_table(
            tokens, texts.ne(""), limit, "cut at" if cuts else "in pieces of"
        ),
    }
    if kinds := cohort_columns(settings, cohort).kinds:
        parts["Kinds"] = pd.Series(kinds).to_string()
    warnings = warning_list([*logged, *cohort.warnings, *(found.warnings if cuts else ())])
    return "\n\n".join([*(f"{title}\n{text}" for title, text in parts.items()), warnings])


def _split_table(cohort: Cohort) -> str:
    rows = []
    for part in map(cohort.part, SPLITS):
        classes = [np.sum(part.labels == label) for label in range(len(cohort.classes))]
        rows.append([len(part), len(set(part.groups)), *classes])
    columns = ["records", "groups", *(f"class {name}" for name in cohort.classes)]
    return pd.DataFrame(rows, index=SPLITS, columns=columns).map("{:,}".format).to_string()


def _token_table(tokens: pd.DataFrame, filled: pd.DataFrame, limit: int, fate: str) -> str:
    def row(counts: pd.Series, cut: int) -> list[str]:
        spread = np.percentile(counts, [50, 95, 100]) if len(counts) else np.zeros(3)
        return [f"{number:,.0f}" for number in (len(counts), *spread, cut)]

    over = tokens > limit
    rows = [row(tokens[name][filled[name]], over[name].sum()) for name in tokens]
    rows.append(row(tokens.sum(axis=1), over.any(axis=1).sum()))
    columns = ["filled", "median", "95%", "longest", f"{fate} {limit:,}"]
    return pd.DataFrame(rows, index=[*tokens, "(whole record)"], columns=columns).to_string()
