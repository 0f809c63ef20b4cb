"""Defines the config's type for a limit on a norm."""

from typing import Annotated, Any, Literal

import pydantic

from pipeline import schema


def _check_bound(value: Any, handler: pydantic.ValidatorFunctionWrapHandler) -> Any:
    try:
        return handler(value)
    except pydantic.ValidationError:
        raise ValueError(f"expected a number above 0, or adaptive, got {value!r}") from None


Bound = Annotated[schema.Positive | Literal["adaptive"], pydantic.WrapValidator(_check_bound)]
