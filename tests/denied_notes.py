"""Simulated injury notes whose findings set the risk, and whose denials say nothing."""

import numpy as np
import pandas as pd
from scipy.special import expit

EFFECTS = {"open fx": 1.6, "amputation": 1.6, "head injury": 1.0, "numbness": 0.5}
EFFECTS |= dict.fromkeys(["swelling", "bruising", "rash", "nausea"], 0.0)
INJURIES = ["laceration", "sprain", "contusion", "abrasion"]
PLACES = ["at home", "at work", "at school", "in the garden", "on the stairs", "on a bicycle"]
BASE = -2.1


def denial_forms(findings):
    """Ways to deny two or more findings."""
    *first, last = findings
    return [
        ", ".join(f"no {each}" for each in findings),
        f"no {', '.join(first)} or {last}",
        f"denies {', '.join(findings)}",
        ", ".join(f"{each}: no" for each in findings),
        f"{', '.join(first)} and {last} were ruled out",
    ]


def denied_notes(count, denying, seed):
    """Notes, of which the share `denying` deny some findings; their labels; and the true risks."""
    random, notes, logits = np.random.default_rng(seed), [], []
    for _ in range(count):
        findings = random.permutation(list(EFFECTS))
        present = random.random(len(findings)) < 0.15
        listed = ", ".join([random.choice(INJURIES), *findings[present]])
        note = f"Hurt {random.choice(PLACES)}. {listed}."
        absent = findings[~present][: random.integers(2, 5)]
        if random.random() < denying and len(absent) > 1:
            note += f" {random.choice(denial_forms(absent))}."
        notes.append(note)
        logits.append(BASE + sum(EFFECTS[each] for each in findings[present]))
    risks = expit(logits)
    return pd.DataFrame({"note": notes}), (random.random(count) < risks).astype(int), risks
