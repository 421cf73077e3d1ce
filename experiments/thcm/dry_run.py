"""What a THCM-CAL run would train on, found without loading weights or calling a server."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
from ml_collections import ConfigDict

from common_jax.data.cohorts.cohort import SPLITS
from experiments.thcm.inputs import make_extractor, read_data, read_keywords_of
from thcm_jax.conformal import check_level
from thcm_jax.propositions.extraction import note_propositions, rule_propositions


def describe_thcm(config: ConfigDict) -> str:
    """The cohort's filters, splits and codes, and its notes' sections and propositions."""
    check_level(config.conformal.epsilon, config.conformal.method)
    by_rules = make_extractor(config) is None
    cohort = read_data(config)
    inputs = cohort.history().table
    sections: list[str] = []

    def extract(texts: Sequence[str]) -> Sequence[Sequence[str]]:
        sections.extend(texts)
        return rule_propositions(texts)

    propositions = note_propositions(inputs["note"].tolist(), extract, read_keywords_of(config))
    vocabulary = set(itertools.chain(*cohort.part("train").table["codes"]))
    targets = list(itertools.chain(*cohort.part("test").targets()))
    caps = config.model.max_propositions, config.model.max_codes
    sizes = {
        "admissions a patient": cohort.table.groupby("patient_id").size().tolist(),
        "codes an input admission": [len(codes) for codes in inputs["codes"]],
        "propositions an input admission, by the rules": [len(each) for each in propositions],
        "words a chosen section": [len(section.split()) for section in sections],
    }
    parts = {
        "Admissions left by each filter": dict(cohort.counts),
        "Found in the data": dict(cohort.remarks),
        "Patients": {name: len(cohort.part(name).patients) for name in SPLITS},
        "Codes": {
            "in the training vocabulary": len(vocabulary),
            "true codes of test patients": len(targets),
            "of those, outside the vocabulary": sum(code not in vocabulary for code in targets),
            "admissions over model.max_codes": sum(len(c) > caps[1] for c in inputs["codes"]),
        },
        "Notes": {
            "distinct chosen sections" + ("" if by_rules else ", a call each"): len(sections),
            "distinct propositions by the rules": len({p for e in propositions for p in e}),
            "admissions over model.max_propositions": sum(len(e) > caps[0] for e in propositions),
        },
        "Sizes: mean / median / 95th percentile / largest": {
            name: f"{np.mean(each):.1f} / {np.median(each):.0f} / {np.percentile(each, 95):.0f} / "
            f"{max(each):,}"
            for name, each in sizes.items()
            if each
        },
    }
    return "\n\n".join([cohort.description, *itertools.starmap(_block, parts.items())])


def _block(heading: str, values: Mapping[str, object]) -> str:
    shown = {name: f"{v:,}" if isinstance(v, int) else str(v) for name, v in values.items()}
    return "\n".join([heading, *(f"  {name}: {value}" for name, value in shown.items())])
