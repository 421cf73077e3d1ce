"""Notes of made-up words, several a patient, with labels that are noise."""

import numpy as np
import pandas as pd

WORDS = np.array(
    [a + b + c for a in "bdfgklmnpr" for b in ("al", "en", "ir", "ov", "ut") for c in "aeioustxyz"]
)
EDITS = {
    "copied": lambda words, random: words,
    "retyped": lambda words, random: np.where(
        random.random(30) < 0.1, random.choice(WORDS, 30), words
    ),
    "added to": lambda words, random: [*words, *random.choice(WORDS, 15)],
    "cut and shuffled": lambda words, random: random.permutation(words)[:24],
}


def repeated_notes(patients, edit="retyped", each=4, seed=0):
    """Columns `note`, `patient` and `label`, in no order."""
    random = np.random.default_rng(seed)
    own, labels = random.choice(WORDS, (patients, 30)), random.random(patients) < 0.3
    rows = random.permutation(np.repeat(np.arange(patients), each))
    notes = [" ".join(EDITS[edit](own[patient], random)) for patient in rows]
    return pd.DataFrame({"note": notes, "patient": rows, "label": labels[rows].astype(int)})
