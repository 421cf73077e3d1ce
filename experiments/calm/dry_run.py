"""What `--dry_run` prints: the cohort, the sections and the token counts. It loads no weights."""

import numpy as np
import pandas as pd
from jaxtyping import Int
from ml_collections import ConfigDict

from common_jax.backbones.hub import Checkpoint
from common_jax.backbones.spec import read_spec
from common_jax.backbones.tokenizing import SegmentTokenizer
from common_jax.data.cohorts.cohort import SPLITS, Cohort
from common_jax.data.cohorts.config import config_cohort

_HEAVY_TRUNCATION = 0.05  # The share of a component's tokens.
_TEXTS_AT_ONCE = 1024
_UNCUT = 2**31


def dry_run(config: ConfigDict) -> None:
    """Reads and checks the data as a run would, and prints what it finds."""
    if config.method == "thcm":
        from experiments.thcm.dry_run import describe_thcm

        print(describe_thcm(config))
    else:
        print(describe_calm(config))


def describe_calm(config: ConfigDict) -> str:
    """Returns the summary of a CALM config. Only the backbone's config and tokenizer are read."""
    cohort = config_cohort(config.data.to_dict(), config.seed)
    checkpoint = Checkpoint(config.backbone.name)
    positions = read_spec(checkpoint.settings, config.backbone.num_layers).max_positions
    limit = min(config.backbone.max_segment_tokens, positions)
    tokens = _token_counts(cohort, SegmentTokenizer(checkpoint.name))
    warnings = [*cohort.warnings, *_truncation_warnings(tokens, limit)]
    parts = {
        "Cohort": "\n".join([cohort.description, *(f"{n:>11,}  {s}" for s, n in cohort.counts)]),
        "Splits": _split_table(cohort),
        "Sections": cohort.section_report or "The columns are the components; none is split.",
        f"Tokens, with each prompt, by the tokenizer of {checkpoint.name}": _token_table(
            tokens, cohort.texts.ne(""), limit
        ),
        "Warnings": "\n".join(f"- {warning}" for warning in warnings) or "None.",
    }
    return "\n\n".join(f"{title}\n{text}" for title, text in parts.items())


def _split_table(cohort: Cohort) -> str:
    rows = []
    for part in map(cohort.part, SPLITS):
        classes = np.bincount(part.labels, minlength=len(cohort.classes))
        rows.append([len(part), len(set(part.groups)), *classes])
    columns = ["records", "groups", *(f"class {name}" for name in cohort.classes)]
    return pd.DataFrame(rows, index=SPLITS, columns=columns).map("{:,}".format).to_string()


def _token_counts(cohort: Cohort, tokenizer: SegmentTokenizer) -> pd.DataFrame:
    from calm_jax.segments import segment_text

    def count(name: str) -> Int[np.ndarray, " records"]:
        codes, values = pd.factorize(cohort.texts[name])
        prompt, lengths = cohort.prompts.get(name, name), []
        for first in range(0, len(values), _TEXTS_AT_ONCE):
            texts = [segment_text(prompt, text) for text in values[first : first + _TEXTS_AT_ONCE]]
            lengths += [len(segment) for segment in tokenizer.segments(texts, _UNCUT)]
        return np.array(lengths)[codes]

    return pd.DataFrame({name: count(name) for name in cohort.texts})


def _token_table(tokens: pd.DataFrame, filled: pd.DataFrame, limit: int) -> str:
    def row(counts: pd.Series, cut: int) -> list[str]:
        spread = np.percentile(counts, [50, 95, 100]) if len(counts) else np.zeros(3)
        return [f"{number:,.0f}" for number in (len(counts), *spread, cut)]

    over = tokens > limit
    rows = [row(tokens[name][filled[name]], over[name].sum()) for name in tokens]
    rows.append(row(tokens.sum(axis=1), over.any(axis=1).sum()))
    columns = ["filled", "median", "95%", "longest", f"cut at {limit:,}"]
    return pd.DataFrame(rows, index=[*tokens, "(whole record)"], columns=columns).to_string()


def _truncation_warnings(tokens: pd.DataFrame, limit: int) -> list[str]:
    lost = (tokens - limit).clip(lower=0)
    return [
        f"Heavy truncation: {name!r} loses {lost[name].sum():,} of its {tokens[name].sum():,} "
        f"tokens, in {(lost[name] > 0).sum():,} records. Raise backbone.max_segment_tokens to "
        "keep them."
        for name in tokens
        if lost[name].sum() > _HEAVY_TRUNCATION * tokens[name].sum()
    ]
