"""What a THCM-CAL run would train on, found without loading weights or calling a server."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
from ml_collections import ConfigDict

from common_jax.data.splits import SPLITS
from experiments.thcm.inputs import make_predictor, read_data
from thcm_jax.propositions.extraction import note_propositions, rule_propositions


def describe_thcm(config: ConfigDict) -> str:
    """The cohort's filters, splits and codes, and its notes' sections and propositions."""
    model, cohort = make_predictor(config), read_data(config)
    inputs = cohort.history().table
    sections: list[str] = []

    def extract(texts: Sequence[str]) -> Sequence[Sequence[str]]:
        sections.extend(texts)
        return rule_propositions(texts)

    propositions = note_propositions(inputs["note"].tolist(), extract, model.keywords)
    vocabulary = set(itertools.chain(*cohort.part("train").table["codes"]))
    targets = list(itertools.chain(*cohort.part("test").targets()))
    codes, found = (np.array(list(map(len, each))) for each in (inputs["codes"], propositions))
    sizes = {
        "admissions a patient": cohort.table.groupby("patient_id").size().tolist(),
        "codes an input admission": codes.tolist(),
        "propositions an input admission, by the rules": found.tolist(),
        "words a chosen section": [len(section.split()) for section in sections],
    }
    calls = ", a call each" if model.extractor else ""
    parts = {
        "Admissions left by each filter": dict(cohort.counts),
        "Found in the data": dict(cohort.remarks),
        "Patients": {name: len(cohort.part(name).patients) for name in SPLITS},
        "Codes": {
            "in the training vocabulary": len(vocabulary),
            "true codes of test patients": len(targets),
            "of those, outside the vocabulary": sum(code not in vocabulary for code in targets),
            "admissions over model.max_codes": int((codes > model.max_codes).sum()),
        },
        "Notes": {
            f"distinct chosen sections{calls}": len(sections),
            "distinct propositions by the rules": len(set(itertools.chain(*propositions))),
            "admissions over model.max_propositions": int((found > model.max_propositions).sum()),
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
