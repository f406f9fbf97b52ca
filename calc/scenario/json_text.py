"""JSON as people save it, as plain data: it may have comments, trailing commas, other quotes and Python's words.

An error's message is the end of a sentence, which the caller starts with the name of the text.
"""

import json
import re
from typing import Any

from calc.errors import InputError
from calc.scenario.plain_data import TOO_DEEP, mapping_of, plain_float, plain_scalar, within_limits

_CURLY_QUOTES = "\u201c\u201d\u201e\u2018\u2019"
_COMMENT = r"(?://|#)[^\n]*+|/\*(?>(?s:.*?)(?:\*/|\Z))"
_GAP = rf"(?:\s|{_COMMENT})*+"
_OPENING = re.compile(rf"""{_GAP}(?:[{{\[]{_GAP})++["'{_CURLY_QUOTES}]""")
_TOKEN = re.compile(
    r'(?P<strict>"(?:[^"\\\n]|\\.)*+"?|NaN\b|Infinity\b)'
    r"|'(?P<single>[^'\n]*+)'"
    rf"|[{_CURLY_QUOTES}](?P<curly>[^{_CURLY_QUOTES}\n]*+)[{_CURLY_QUOTES}]"
    r"|(?<![\w.])(?P<word>[A-Za-z_][\w.-]*+)"
    rf"|{_COMMENT}|,(?={_GAP}[}}\]])"
)


def is_json(text: str) -> bool:
    """JSON opens with a bracket and then a quote. With a bare key there, as in {gpu: t4}, the text is YAML."""
    return bool(_OPENING.match(text))


def read_json(text: str) -> Any:
    try:
        return within_limits(json.loads(strict_json(text), object_pairs_hook=mapping_of, parse_float=plain_float))
    except json.JSONDecodeError as error:
        raise InputError(
            f"is not valid JSON at line {error.lineno}. Look for a missing comma, quote, colon or bracket."
        ) from None
    except RecursionError:
        raise InputError(TOO_DEEP) from None
    except InputError:
        raise
    except ValueError:
        raise InputError("holds a number with too many digits.") from None


def strict_json(text: str) -> str:
    """The text in the standard's spelling, with every key on the line where it was."""
    return _TOKEN.sub(_strict_token, text).replace("\t", " ")


def _strict_token(token: re.Match[str]) -> str:
    if token.lastgroup == "strict":
        return token[0]
    if token.lastgroup == "word":
        return "null" if token[0] == "None" else json.dumps(plain_scalar(token[0]))
    if token.lastgroup:
        return json.dumps(token[token.lastgroup])
    return "\n" * token[0].count("\n")  # a comment or a trailing comma
