"""The true model of the synthetic admissions: what is planted, and what is noise.

Every planted pair is drawn independently of the others and at the same rates. So pairing one's
source with another's target gives a decoy whose two ends are exactly as frequent.
"""

import dataclasses
import random

import pandas as pd

# A finding in the note, and the code that it triggers in the same admission.
TRIGGERS = {
    "Black tarry stools": "5789",
    "Rusty sputum": "486",
    "Burning on passing water": "5990",
    "Swollen ankles": "4280",
    "Irregular pulse": "42731",
    "Hot painful big toe": "2749",
    "Yellow eyes": "5715",
    "Loud snoring": "32723",
    "Cold intolerance": "2449",
    "Pale skin": "2859",
    "Spreading redness over one shin": "6826",
    "Tongue biting": "78039",
}
# A code, and the code that follows it in the next admission.
PROGRESSIONS = {
    "4019": "431",
    "25000": "7854",
    "3051": "496",
    "73300": "8054",
    "2720": "41401",
    "53081": "5070",
    "57420": "5770",
    "27801": "71536",
    "60001": "591",
    "3320": "E8889",
    "4241": "7802",
    "27651": "5849",
}
_CHRONIC = (
    "311 30000 49390 412 V5861 V4581 V1582 4439 7140 3659 33829 56210 V103 V1046 34590 07054 "
    "29680 340 6961 5559"
)
_ACUTE = (
    "2762 2761 2768 2767 2875 51881 0389 99591 5119 5180 4589 78552 2930 00845 56400 78791 7907 "
    "2851 79092 42789 41071 5601 5609 70703 2639 78060 78650 7840 7804 1120 4660 4619 5409 5921 "
    "45340 41519 4359 7242 920 2753"
)
CHRONIC_CODES, ACUTE_CODES = tuple(_CHRONIC.split()), tuple(_ACUTE.split())

_SOURCE_RATE, _EFFECT_RATE, _SPONTANEOUS_RATE = 0.2, 0.85, 0.02
_LASTING_FINDING = 0.6  # The chance that a finding is as it was in the last admission.
_CHRONIC_RATE, _RECORDED_RATE = 0.12, 0.8


@dataclasses.dataclass(frozen=True)
class Stay:
    """The findings that trigger codes, and all the codes, of one admission."""

    findings: list[str]
    codes: list[str]


def planted_pairs() -> pd.DataFrame:
    """The planted pairs and their decoys: `kind`, `source`, `target` and `planted`.

    A source is a proposition, as the rule-based extractor gives it, or a code.
    """
    rows = [
        (kind, source, target, pairs[source] == target)
        for kind, pairs in (("proposition-code", TRIGGERS), ("code-later code", PROGRESSIONS))
        for source in pairs
        for target in pairs.values()
    ]
    return pd.DataFrame(rows, columns=["kind", "source", "target", "planted"])


def draw_stays(count: int, rng: random.Random) -> list[Stay]:
    """One patient's admissions, in order."""

    def chance(probability: float) -> bool:
        return rng.random() < probability

    def effects(pairs: dict[str, str], causes: list[str]) -> list[str]:
        rates = {t: _EFFECT_RATE if s in causes else _SPONTANEOUS_RATE for s, t in pairs.items()}
        return [target for target, rate in rates.items() if chance(rate)]

    chronic = [code for code in CHRONIC_CODES if chance(_CHRONIC_RATE)]
    findings = [finding for finding in TRIGGERS if chance(_SOURCE_RATE)]
    codes: list[str] = []
    stays = []
    for _ in range(count):
        findings = [
            finding
            for finding in TRIGGERS
            if (finding in findings if chance(_LASTING_FINDING) else chance(_SOURCE_RATE))
        ]
        codes = [
            *effects(TRIGGERS, findings),
            *effects(PROGRESSIONS, codes),
            *(code for code in PROGRESSIONS if chance(_SOURCE_RATE)),
            *(code for code in chronic if chance(_RECORDED_RATE)),
            *(code for rank, code in enumerate(ACUTE_CODES) if chance(0.5 / (rank + 3))),
        ]
        # A node's place must say nothing about its part.
        rng.shuffle(codes)
        stays.append(Stay(findings, codes))
    return stays
