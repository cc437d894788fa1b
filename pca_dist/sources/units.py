"""Whether two spellings mean the same units, and values that carry their units with them."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

# Lower case and singular, without underscores. Any other word stands for itself.
_SPELLINGS = {
    "": "1 dimensionless unitless none fraction",
    "%": "percent",
    "k": "kelvin degk degreek degreesk degreekelvin degreeskelvin",
    "degc": "c celsius degcelsius degreec degreesc degreecelsius degreescelsius",
    "degf": "fahrenheit degreef degreesf degreefahrenheit degreesfahrenheit",
    "deg": "degree degn dege degreen degreee degreesn degreese degreenorth degreeeast "
    "degreesnorth degreeseast",
    "rad": "radian",
    "m": "meter metre gpm",
    "km": "kilometer kilometre",
    "cm": "centimeter centimetre",
    "mm": "millimeter millimetre",
    "s": "sec second",
    "min": "minute",
    "h": "hr hour",
    "d": "day",
    "yr": "year",
    "g": "gram",
    "kg": "kilogram",
    "pa": "pascal",
    "hpa": "hectopascal mb mbar millibar",
    "w": "watt",
    "j": "joule",
    "n": "newton",
    "mol": "mole",
}
_SYMBOLS = {word: symbol for symbol, words in _SPELLINGS.items() for word in words.split()}
_FACTOR = re.compile(r"(/?)\s*(?:([^\W\d]+|%)\s*(?:\*\*|\^)?\s*([-+]?\d+)?|(\d[\d.]*(?:e-?\d+)?))")
_TYPOGRAPHY = str.maketrans({"°": "deg", "²": "2", "³": "3", "¹": "1", "⁻": "-", "_": None})


def powers(units: object) -> dict[str, int]:
    """The power of each symbol: both 'm/s' and 'meter second**-1' give {'m': 1, 's': -1}."""
    text = str(units).lower().translate(_TYPOGRAPHY).replace(" per ", "/")
    text = re.sub(r"\b(deg|degrees?) +(?=[a-z])", r"\1", text)
    text = re.sub(
        r"/\s*\((.*?)\)", lambda group: re.sub(r"(^|[ *.]+)(?=[a-z])", "/", group[1]), text
    )
    total: Counter[str] = Counter()
    for divided, word, power, number in _FACTOR.findall(text):
        word = word or number
        symbol = _SYMBOLS.get(word, _SYMBOLS.get(word.removesuffix("s") or word, word))
        total[symbol] += int(power or 1) * (-1 if divided else 1)
    return {symbol: power for symbol, power in total.items() if symbol and power}


def in_other_units(first: Mapping[Any, object], second: Mapping[Any, object]) -> bool:
    """Whether two sets of attributes both state units, and not the same ones."""
    stated = [str(attrs.get("units", "")).strip() for attrs in (first, second)]
    if any(units.lower() in ("", "unknown") for units in stated):
        return False
    return powers(stated[0]) != powers(stated[1])


def counts_from_a_date(attrs: Mapping[Any, object]) -> bool:
    """Whether the units are like "days since 2000-01-01"."""
    return " since " in str(attrs.get("units"))


def without_units(values: Any) -> tuple[Any, dict[str, str]]:
    """The numbers in a quantity of pint, astropy or unyt, and its units as attributes.
    Anything else is returned as it is."""
    libraries = {base.__module__.partition(".")[0] for base in type(values).__mro__}
    if "pint" in libraries:
        return values.magnitude, {"units": format(values.units, "D")}
    if libraries & {"astropy", "unyt"} and hasattr(values, "to_value"):
        return values.value, {"units": str(values.unit if "astropy" in libraries else values.units)}
    return values, {}
