"""Says what is wrong with a value, in words for the person who typed it."""

import re
import tomllib
import unicodedata

from pydantic_core import ErrorDetails

_PLAINER = {
    "missing": "is required",
    "model_type": "should be a table",
    "dict_type": "should be a table",
    "tuple_type": "should be a list",
    "int_parsing": "should be a whole number",
    "float_parsing": "should be a number",
    "bool_parsing": "should be true or false",
}


def reason(error: ErrorDetails) -> str:
    """Return a phrase that can follow the name of the wrong setting or field."""
    if error["input"] is None:
        return "needs a value"
    message = error["msg"].removeprefix("Value error, ").replace("Input should", "should")
    if error["type"] == "literal_error":
        return f"{message}, not {error['input']!a:.40}"
    return _PLAINER.get(error["type"], message)


def toml_reason(text: str, error: tomllib.TOMLDecodeError) -> str:
    """Explain a TOML error, and name any stray character that was pasted from a web page."""
    if place := re.search(r"line (\d+), column (\d+)", str(error)):
        found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1]
        if found == "`":
            return f"{error}: take out the backticks there"
        if not found.isascii():
            return f"{error}: retype the {unicodedata.name(found, 'character').lower()} there"
    return str(error)
