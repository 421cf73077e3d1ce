"""The usual units of measurement, and their spellings."""

import re

# Each with its other spellings.
_UNITS = (
    *("% percent", "c celsiu", "f fahrenheit", "/min bpm beats/min breaths/min b/min", "mmhg"),
    *("kg kilo kilogram", "g gm gram", "mg milligram", "ug", "lb pound", "oz ounce", "stone"),
    *("m metre meter", "cm centimetre centimeter", "mm", "in inch inche", "ft feet", "kpa"),
    *("l litre liter", "dl", "ml cc", "ul mm3 cumm", "l/min lpm", "x10^9/l k/ul thou/ul /nl"),
    *("year y yr yo y.o y/o", "month mo", "week wk", "day d", "hour h hr", "min minute"),
    *("s sec second", "u iu unit units", "mmol"),
)
_SYNONYMS = {spelling: each.split()[0] for each in _UNITS for spelling in each.split()}
# What else a unit may be made of.
_PARTS = re.compile(
    r"(?:1\.73|12|24|100)?(?:[kdcmunpf]?(?:g|l|m[23]?|mol|eq|i?u|osm|s|v|j|gy|cal|kat|hz)|h|hr)"
    r"|x10\^(?:3|6|9|12|15|18)|[$€£¥]|usd|eur|gbp|titre|ph|cmh2o|hpf|cfu"
    r"|(?:cell|tablet|drop|puff|dose|time|point|pack|beat|breath|copies)s?|"
)


def plain_unit(unit: str) -> str:
    """One name for the spellings of a unit, such as µg/mL, mcg/ml and (ug per millilitre)."""
    plain = re.sub(r"[()\[\]°:=]|(?<=m)\^|^(?:deg(?:rees?)?|o)(?=[cf]$)|^cells(?=/|per)", "", unit)
    plain = re.sub(r"μ|mc(?=[glm])", "u", re.sub(r"per(?!cent)", "/", plain))
    plain = "/".join(_SYNONYMS.get(part, part) for part in plain.split("/"))
    return _SYNONYMS.get(plain, plain)


def is_unit(plain: str) -> bool:
    """Whether a number's words are a usual unit, or have a slash as units do."""
    return plain in _SYNONYMS or bool(re.match(r"(?:x10\^\d+)?\D*/[a-z]", plain))


def is_listed_unit(text: str) -> bool:
    """Whether a text has nothing but the usual units, and so no word of its writer's own."""
    plain = plain_unit("".join(text.casefold().replace("²", "2").split()))

    def is_listed(part: str) -> object:
        return part in _SYNONYMS or part.removesuffix("s") in _SYNONYMS or _PARTS.fullmatch(part)

    is_score = re.fullmatch("/(?:5|10|15|30|100)", plain)
    return bool(is_score or (plain.strip("/") and all(map(is_listed, plain.split("/")))))
