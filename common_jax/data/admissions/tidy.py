"""Admissions as THCM-CAL takes them: a row each, by patient and time, with their codes."""

import dataclasses
import hashlib
import json
import logging
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Bool, Shaped

from common_jax.data.cohorts.cohort import strings
from common_jax.data.funnel import Funnel
from common_jax.data.icd.code_systems import ICD9, CodeRule
from common_jax.data.icd.normalising import BARE, UNKNOWN, normalise_codes
from common_jax.data.reading.quoting import listed_values, shared_values
from common_jax.data.reading.read_options import ReadOptions
from common_jax.data.splits import check_split_name, hash_split

# Between the notes of one admission, so that no section runs on into the next note.
NOTE_BREAK = "\n\f\n"

_UNREADABLE = "unreadable times"
_ONE_ADMISSION = "patients with one admission"

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, eq=False)
class Admissions:
    """Tidy admissions.

    Attributes:
        table: Sorted by `patient_id` and `time`. `codes` holds tuples of distinct codes in the
            system of `code_rule`; `note` is text; either may be empty. `split` is the same for a
            patient's rows. `written` has the codes as the source gave them.
        counts: Each filter's name, and the number of admissions left after it.
        remarks: What was odd in the data, and how often. Codes are counted by occurrence.
        description: What the data are, for logs and reports.
        synthetic: Whether the admissions are generated.
        origin: The file or argument that errors name.
        code_rule: How `written` became `codes`.
        undescribed: The codes of another system than ICD.
        warnings: What a report on these data must say.
    """

    table: pd.DataFrame = dataclasses.field(repr=False)
    counts: tuple[tuple[str, int], ...] = ()
    remarks: tuple[tuple[str, int], ...] = ()
    description: str = ""
    synthetic: bool = False
    origin: str = "admissions"
    code_rule: CodeRule = dataclasses.field(default_factory=CodeRule)
    undescribed: frozenset[str] = dataclasses.field(default=frozenset(), repr=False)
    warnings: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.table)

    @property
    def patients(self) -> Shaped[np.ndarray, " patients"]:
        return strings(self.table["patient_id"].unique())

    def part(self, name: str) -> "Admissions":
        """The admissions of one split."""
        check_split_name(name)
        return self.where(self.table["split"] == name)

    def of_patients(self, ids: Iterable[str]) -> "Admissions":
        return self.where(self.table["patient_id"].isin(list(ids)))

    def history(self) -> "Admissions":
        """Every admission but each patient's last."""
        return self.where(self.table["patient_id"].duplicated(keep="last"))

    def targets(self) -> pd.Series:
        """The codes of each patient's last admission."""
        last = self.table.drop_duplicates("patient_id", keep="last")
        return last.set_index("patient_id")["codes"]

    def where(self, kept: pd.Series | Bool[np.ndarray, " admissions"]) -> "Admissions":
        return dataclasses.replace(self, table=self.table[kept].reset_index(drop=True))

    def describe(self, code: str) -> str:
        """What BERT reads for a code."""
        return self.code_rule.describe(code, foreign=code in self.undescribed)

    def category(self, code: str) -> str:
        """A code's parent in the hierarchy, or itself."""
        return code if code in self.undescribed else self.code_rule.category(code)

    def read_by(self, rule: CodeRule) -> "Admissions":
        """These admissions, with their codes as a model of that `rule` reads them."""
        own = self.code_rule
        if own == (alike := dataclasses.replace(rule, foreign=own.foreign | rule.foreign)):
            return self
        if own == dataclasses.replace(alike, descriptions=own.descriptions):
            return _with_descriptions(self, alike)
        return _with_codes(self, rule)

    def fingerprint(self, times: bool = False) -> str:
        """A hash of all that training reads. Without `times`, they count only by their order."""
        digest = hashlib.sha256()
        if times:
            digest.update(json.dumps(self.table["time"].astype(str).tolist()).encode())
        if self.code_rule.descriptions:
            digest.update(json.dumps(self.code_rule.descriptions).encode())
        columns = (self.table[name] for name in ("patient_id", "codes", "note", "split"))
        for row in zip(*columns, strict=True):
            digest.update(json.dumps(row).encode())
        return digest.hexdigest()[:16]


@dataclasses.dataclass(frozen=True, kw_only=True)
class AdmissionOptions(ReadOptions):
    """What every source of admissions takes. `code_system` is the model's setting."""

    code_system: str = ICD9

    @property
    def rule(self) -> CodeRule:
        return CodeRule(system=self.code_system)


def assemble(
    rows: pd.DataFrame,
    funnel: Funnel,
    origin: object,
    description: str,
    rule: CodeRule,
    remarks: Mapping[str, int] | None = None,
    warnings: Sequence[str] = (),
) -> Admissions:
    """Orders a source's rows, normalises their codes, and logs what was odd.

    `rows` has `patient_id`, `time` (missing where unreadable), `codes` (lists of `WrittenCode`),
    `note` and, if the source has them, `split` and a `place` for messages.
    """
    timed = rows[rows["time"].notna()]
    cure = "Write times as 2024-01-31, or as numbers that give the admissions' order."
    funnel.count("with a readable time", len(timed), cure)
    table = _merge_simultaneous(timed.sort_values(["patient_id", "time"], kind="stable"))
    if len(table) < len(timed):
        funnel.count("with a time of their own", len(table))
    if "split" not in table:
        table["split"] = hash_split(table["patient_id"])
    places = table.get("place")
    table = table[["patient_id", "time", "codes", "note", "split"]].assign(written=table["codes"])
    found = {
        _UNREADABLE: len(rows) - len(timed),
        "rows merged with another of the same patient and time": len(timed) - len(table),
        **(remarks or {}),
    }
    _log(origin, found, {_UNREADABLE: "Those admissions are left out."}, warnings)
    admissions = Admissions(
        table,
        counts=funnel.counts,
        remarks=tuple(found.items()),
        description=description,
        origin=str(origin),
        warnings=tuple(warnings),
    )
    return _with_codes(admissions, rule, places)


def _with_descriptions(admissions: Admissions, rule: CodeRule) -> Admissions:
    """`admissions` with the user's descriptions, and a new count of the codes that have none."""
    occurrences = admissions.table["codes"].explode().dropna().value_counts()
    bare = [
        code
        for code in map(str, occurrences.index)
        if code not in rule.descriptions
        and (code in admissions.undescribed or rule.official(code)[1] == "none")
    ]
    if bare:
        logger.warning(
            f"{admissions.origin}: code_descriptions lacks {len(bare):,} of {len(occurrences):,} "
            f"codes: {_listed(bare, admissions.table)}. BERT reads those as the code alone."
        )
    remarks = dict(admissions.remarks) | {BARE: int(occurrences[bare].sum())}
    return dataclasses.replace(admissions, code_rule=rule, remarks=tuple(remarks.items()))


def _with_codes(
    admissions: Admissions, rule: CodeRule, places: pd.Series | None = None
) -> Admissions:
    table = admissions.table
    found = normalise_codes(table["written"].tolist(), rule)
    table = table.assign(codes=pd.Series(found.codes, table.index, object))
    advice = f"They are kept as written: {_listed(found.unknown, table)}."
    if found.unknown and places is not None:
        first = next(row for row, codes in enumerate(found.codes) if found.unknown[0] in codes)
        advice += f" The commonest is in the admission at {places.iloc[first]}."
    _log(admissions.origin, found.counts, {UNKNOWN: advice}, found.warnings)
    return dataclasses.replace(
        admissions,
        table=table,
        remarks=tuple((dict(admissions.remarks) | found.counts).items()),
        code_rule=found.rule,
        undescribed=found.undescribed,
        warnings=tuple(dict.fromkeys([*admissions.warnings, *found.warnings])),
    )


def _listed(codes: Sequence[str], table: pd.DataFrame) -> str:
    """Names those of `codes` that enough patients have."""
    held = table[["patient_id", "codes"]][: len(table) if codes else 0].explode("codes")
    held = held[held["codes"].isin(codes)]
    return listed_values(codes, shared_values(held["codes"], held["patient_id"]))


def _log(
    origin: object, counts: Mapping[str, int], advice: Mapping[str, str], warnings: Sequence[str]
) -> None:
    """A count that has `advice` is a warning."""
    for name, number in counts.items():
        if number and name in advice:
            logger.warning("%s: %s: %s. %s", origin, name, f"{number:,}", advice[name])
        elif number or name in advice:
            logger.info("%s: %s", name, f"{number:,}")
    for warning in warnings:
        logger.warning("%s: %s", origin, warning)


def training_cohort(admissions: Admissions) -> Admissions:
    """Keeps the patients who have a last admission with codes, and one before it."""
    table, funnel = admissions.table, Funnel(admissions.origin, admissions.counts)
    if not len(table):
        funnel.count("admissions", 0, "Give the admissions of more patients.")
    coded = table["codes"].map(len) > 0
    scorable = coded[::-1].groupby(table["patient_id"]).cummax()[::-1].astype(bool)
    kept = scorable & (scorable.groupby(table["patient_id"]).transform("sum") > 1)
    if kept.all() and _ONE_ADMISSION in dict(admissions.remarks):
        return admissions

    funnel.count(
        "not after the patient's last admission with codes",
        int(scorable.sum()),
        "Codes are what the model predicts: check the column that holds them.",
    )
    funnel.count(
        "of patients with two or more admissions",
        int(kept.sum()),
        "The model predicts an admission from earlier ones: check that a patient keeps one id.",
    )
    found = {
        _ONE_ADMISSION: int((scorable & ~kept).sum()),
        "last admissions without codes": int((~scorable).sum()),
        "kept admissions without codes": int((kept & ~coded).sum()),
        "kept admissions without a note": int((kept & (table["note"] == "")).sum()),
    }
    for name, number in found.items():
        logger.info("%s: %s", name, f"{number:,}")
    remarks = tuple((dict(admissions.remarks) | found).items())
    return dataclasses.replace(admissions.where(kept), counts=funnel.counts, remarks=remarks)


def _merge_simultaneous(rows: pd.DataFrame) -> pd.DataFrame:
    """One admission a patient and time, or a repeated row would be predicted from itself."""
    firsts = np.flatnonzero(~rows.duplicated(["patient_id", "time"]))
    table = rows.iloc[firsts].reset_index(drop=True)
    if len(table) < len(rows):
        codes, notes = rows["codes"].tolist(), rows["note"].tolist()
        runs = [slice(*pair) for pair in zip(firsts, [*firsts[1:], len(rows)], strict=True)]
        table["codes"] = pd.Series([[c for part in codes[run] for c in part] for run in runs])
        table["note"] = [NOTE_BREAK.join(dict.fromkeys(filter(None, notes[run]))) for run in runs]
    return table
