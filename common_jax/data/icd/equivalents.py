"""From an ICD-10 code to the ICD-9 codes of the same condition, where there are any.

CMS's table often offers several, and says nothing of which to take: for acute respiratory failure
it offers that, and the same "following trauma and surgery". Even its only offer can be another
condition: atrial flutter, for persistent atrial fibrillation. So the descriptions decide. A choice
may say less than the ICD-10 code does, and never more. Where none fits there is no equivalent, and
the caller keeps the ICD-10 code.
"""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

from common_jax.data.icd.cms_tables import (
    backward_table,
    category_length,
    code_list,
    describe,
    exactly_mapped,
    forward_table,
    icd10_name,
    mapped_codes,
    who_titles,
)

_CLAUSE_END = r"(?=[,;]| with | but |$)"
# These clauses claim nothing: "unspecified whether acute or chronic", "or unspecified type".
_LEFT_OPEN = re.compile(
    r"not elsewhere classified|(?:unspecified (?:whether|as to|as)|not (?:stated|specified) as"
    rf"|or not applicable|or unspecified).*?{_CLAUSE_END}"
)
_DENIED = re.compile(rf"\b(?:without|not|except|excluding|other than)\b(.*?){_CLAUSE_END}")
_BRACKETS = re.compile(r"\([^)]*\)|\[[^]]*\]")
_LISTS = re.compile(r" (?:and|or) ")
_EMPTY_WORDS = frozenset(
    "a an and any as at by due for from in of on or s the to with "  # noqa: SIM905
    "other specified unspecified mention classified elsewhere associated type site part status "
    "uncomplicated disease diseases disorder disorders condition conditions".split()
)
# These narrow any condition that they describe.
_QUALIFIERS = "acute chronic benign malignant congenital newborn senile traumatic"
# Words that agree this far are one word: "atherosclerotic" and "atherosclerosis".
_STEM = 7
_ENDING = re.compile(r"(?<=...)(?:ies|es|al|ic|ed|ion|ive|ous|um|us|s|e|a|y|i)$")


class Equivalents(NamedTuple):
    """An ICD-10 code's ICD-9 codes, if any, and whether they are those of its parent or child."""

    codes: tuple[str, ...] = ()
    by_relative: bool = False


class _Claims(NamedTuple):
    """The stems of the words that a description states, and of those that it denies."""

    stated: frozenset[str]
    denied: frozenset[str]


def icd9_equivalents(code: str) -> Equivalents:
    """The ICD-9 codes of an ICD-10 code, or of its parent or child if CMS's table lacks it."""
    table = forward_table()
    if code in table:
        return Equivalents(_choose(code))
    # A code that was divided later still covers its parts. A new code's siblings do not cover it.
    parents = (code[:length] for length in range(len(code) - 1, 2, -1))
    parent = next((parent for parent in parents if parent in table), None)
    if parent and code_list(10).under(code):
        return Equivalents(_choose(parent), by_relative=True)
    return Equivalents(_of_category(code), by_relative=True)


@functools.cache
def _choose(code: str) -> tuple[str, ...]:
    """The first of CMS's scenarios in which every part has a fitting choice."""
    for scenario in forward_table()[code]:
        chosen = [_best(code, choices) for choices in scenario]
        if all(chosen):
            return tuple(filter(None, chosen))
    return ()


def _best(code: str, choices: Sequence[str]) -> str | None:
    """Of the choices that add nothing to the code's description, the one that keeps most of it."""
    if len(choices) == 1 and code in exactly_mapped():
        return choices[0]
    source = _icd10_claims(code)
    # In ICD, words in brackets may or may not apply.
    claims = {choice: _claims(_BRACKETS.sub("", describe(choice))) for choice in choices}
    # What all the choices say is ICD-9's name for the condition, unless it is a qualifier.
    wording = frozenset.intersection(*(own.stated for own in claims.values()))
    said = source.stated | _implied(code)
    title = describe(icd10_name(code))

    def fits(choice: str) -> bool:
        stated, denied = claims[choice]
        if (denied - stated) & (source.stated - source.denied):
            return False
        if "other" not in describe(choice).lower():
            # "Other psychoactive substance abuse" is not the abuse of one named drug.
            if title.startswith("Other "):
                return stated <= said
            # "Syphilis of liver and other viscera" need not be in the liver.
            if " and other " in title and len(choices) > 1:
                return False
        return stated <= said | (wording - _qualifiers(choice, code))

    def is_whole_category(choice: str) -> bool:
        """ICD-9 does not divide it, so its words are the condition's name and no qualifier."""
        whole = len(choice) == category_length(choice)
        related = claims[choice].stated & source.stated
        return whole and bool(related) and code in backward_table().get(choice, [])

    def merit(choice: str) -> tuple[int, bool, int, int, str]:
        stated, denied = claims[choice]
        kept = len(stated & source.stated) + len(denied & source.denied)
        open_ended = describe(choice).lower().count("unspecified")
        confirmed = code in backward_table().get(choice, [])
        return kept, confirmed, -len(denied - source.denied), open_ended, choice

    if fitting := list(filter(fits, choices)):
        return max(fitting, key=merit)
    categories = list(filter(is_whole_category, choices))
    return categories[0] if len(categories) == 1 else None


def _of_category(category: str) -> tuple[str, ...]:
    """What all its codes become; or else its most general code, if that says just what it does."""
    children = mapped_codes().under(category)
    if not children:
        return ()
    if len({_choose(child) for child in children}) == 1:
        return _choose(children[0])
    general = mapped_codes().general(category)
    stated = _icd10_claims(general).stated
    shared = all(stated <= _icd10_claims(child).stated for child in children)
    named = stated == _claims(who_titles().get(category, "")).stated
    return _choose(general) if shared or named else ()


def _implied(code: str) -> frozenset[str]:
    """What the titles above a code say of it. One that lists several conditions says nothing."""
    titles = (who_titles().get(code[:length], "") for length in range(3, len(code)))
    return frozenset().union(*(_claims(t).stated for t in titles if not _LISTS.search(t)))


def _qualifiers(choice: str, code: str) -> frozenset[str]:
    """The general qualifiers, and what the code's siblings say if the choice leads back to them."""
    back = backward_table().get(choice, [])
    siblings = [_icd10_claims(other).stated for other in back if other[:3] == code[:3]]
    if code in back or not siblings:
        return _stems(_QUALIFIERS)
    return _stems(_QUALIFIERS) | frozenset.intersection(*siblings)


def _icd10_claims(code: str) -> _Claims:
    return _claims(describe(icd10_name(code)))


@functools.lru_cache(maxsize=2**14)
def _claims(description: str) -> _Claims:
    # A borrowed description ends by naming its code.
    text = re.sub(r" \((?:group|code) \S+\)$", "", description).lower()
    text = _LEFT_OPEN.sub("", text)
    return _Claims(_stems(_DENIED.sub("", text)), _stems(" ".join(_DENIED.findall(text))))


def _stems(text: str) -> frozenset[str]:
    words = set(re.findall(r"\w+", text.replace("non-", "non"))) - _EMPTY_WORDS
    # WHO spells "anaemia", "oedema" and "tumour".
    american = (re.sub(r"[ao](?=e)|(?<=o)u(?=r)", "", word) for word in words)
    return frozenset(_ENDING.sub("", word)[:_STEM] for word in american)
