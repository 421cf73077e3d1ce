"""The systems in which a model can predict codes, and how each names, groups and spells them."""

import dataclasses
import os
import re
from collections.abc import Mapping
from pathlib import Path

from common_jax.data.icd.cms_tables import (
    Origin,
    bare_description,
    category_length,
    description_with_origin,
    dotted,
    icd10_description,
)
from common_jax.data.reading.table_file import read_table

ICD9, ICD10, CATEGORY, AS_WRITTEN = CODE_SYSTEMS = ("icd9", "icd10", "category", "as_written")
# Among ICD-10 codes, this marks an ICD-9 code that has no exact counterpart.
KEPT_ICD9 = "ICD9:"

Descriptions = Mapping[str, str] | str | os.PathLike[str]

_ICD = re.compile(r"[0-9]{3,5}|[A-Z][0-9]{2}[0-9A-Z.-]{0,5}")


@dataclasses.dataclass(frozen=True)
class CodeRule:
    """How codes are read. A model keeps the rule of its training data.

    Attributes:
        foreign: the forms of code that belong to another system, such as SNOMED CT.
        system: one of `CODE_SYSTEMS`.
        descriptions: the user's own, which come before ICD's.
    """

    foreign: frozenset[str] = frozenset()
    system: str = ICD9
    descriptions: Mapping[str, str] = dataclasses.field(default_factory=dict, hash=False)

    def official(self, code: str) -> tuple[str, Origin]:
        """ICD's description, and whether it is the code's own or borrowed."""
        if self.system == AS_WRITTEN:
            return bare_description(code), "none"
        if self.system == ICD10 and not code.startswith(KEPT_ICD9):
            return icd10_description(code)
        return description_with_origin(code.removeprefix(KEPT_ICD9))

    def describe(self, code: str, foreign: bool = False) -> str:
        """What BERT reads. A `foreign` code only looks like one of ICD's."""
        if code in self.descriptions:
            return self.descriptions[code]
        if self.system == AS_WRITTEN:
            return f"Code {code}"
        return bare_description(code) if foreign else self.official(code)[0]

    def category(self, code: str) -> str:
        """The code's parent in ICD's hierarchy. A code outside that is a category of its own."""
        if self.system == AS_WRITTEN or not _ICD.fullmatch(code):
            return code
        if self.system == ICD10:
            return code[:3]
        is_external_cause = re.fullmatch("E[89][0-9]{2,3}", code)
        return code[: category_length(code) if is_external_cause else 3]

    def spell(self, code: str, description: str = "") -> str:
        """The code as people write it."""
        if self.system == AS_WRITTEN or code.startswith(KEPT_ICD9):
            return code
        if self.system == ICD10 and code[:1].isalpha() and description != bare_description(code):
            return f"{code[:3]}.{code[3:]}".rstrip(".")
        return dotted(code, description)


def read_descriptions(given: Descriptions | None, system: str) -> dict[str, str]:
    """A mapping from codes to descriptions, or a table file of `code` and `description`."""
    if not given:
        return {}
    if not isinstance(given, Mapping):
        table = read_table(Path(given).expanduser()).without_blank_rows()
        codes, texts = table.filled("code"), table.filled("description")
        differs = texts != texts.groupby(codes).transform("first")
        table.refuse(codes, differs, "An earlier row gives that code another description.")
        given = dict(zip(codes, texts, strict=True))
    found = {str(code).strip(): str(text) for code, text in given.items()}
    if system != AS_WRITTEN:
        found = {code.upper().replace(".", ""): text for code, text in found.items()}
    return dict(sorted(found.items()))
