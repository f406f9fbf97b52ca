"""The currency in which a plan's money is shown. What is given and stored stays in dollars."""

import re
from collections.abc import Mapping
from typing import Annotated

from pydantic import BeforeValidator, Field

from calc.errors import InputError, quoted
from calc.fleet.entries import FieldError, PlanPart
from calc.scenario.fields import structured
from calc.units import format_money, parse_decimal

# Only signs that one currency is known by. The yen and the yuan share theirs, and so do many dollars.
_SIGNS = {"USD": "$", "EUR": "€", "GBP": "£", "INR": "₹"}
_CODES = {sign: code for code, sign in _SIGNS.items()}


def parse_code(value: object) -> str:
    code = str(value).strip().upper()
    if not isinstance(value, str) or not re.fullmatch("[A-Z]{3}", _CODES.get(code, code)):
        raise InputError(f"{quoted(value)} is not a currency's three letters, such as EUR")
    return _CODES.get(code, code)


class Currency(PlanPart):
    code: Annotated[str, BeforeValidator(parse_code)]
    per_usd: Annotated[float, BeforeValidator(parse_decimal)] = Field(ge=1e-6, le=1e7)

    @property
    def sign(self) -> str:
        return _SIGNS.get(self.code, self.code)

    def text(self, usd: float) -> str:
        return format_money(usd * self.per_usd, _SIGNS.get(self.code, f"{self.code} "))

    def _check(self) -> None:
        if self.code == "USD" and self.per_usd != 1:
            raise FieldError(f"a dollar is 1 USD, not {self.per_usd:g}.", "per_usd")


DOLLARS = Currency(code="USD", per_usd=1)


def parse_currency(value: object) -> Currency | None:
    """None for dollars."""
    value = structured(value)
    if isinstance(value, str):
        value = {"code": value}
    if isinstance(value, Mapping) and len(value) == 1 and "code" in value:
        if (code := parse_code(value["code"])) == "USD":
            return None
        raise InputError(f"give the rate too, as in {{code: {code}, per_usd: 0.92}}. We look up no rates")
    currency = Currency.of(value)
    return None if currency == DOLLARS else currency
