"""Deriving a Typer command's parameters from an options dataclass."""

import inspect
from collections.abc import Callable
from dataclasses import MISSING, Field, fields
from typing import Annotated, Any

import typer

from evohpo.cli.common.option_fields import RangeError, get_flag, get_spec

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object, and nothing else.")]


def bind_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of the command's first parameter, a dataclass, in its place."""
    first_parameter, *other_parameters = inspect.signature(command).parameters.values()
    options_class = first_parameter.annotation

    def call_command(**values: Any) -> None:
        arguments = {parameter.name: values.pop(parameter.name) for parameter in other_parameters}
        try:
            options = options_class(**values)
        except RangeError as error:
            raise typer.BadParameter(str(error), param_hint=error.flag or None) from None
        command(options, **arguments)

    parameters = [*map(_build_parameter, fields(options_class)), *other_parameters]
    keywords = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    vars(call_command)["__signature__"] = inspect.Signature(keywords)
    call_command.__doc__ = command.__doc__
    return call_command


def _build_parameter(option: Field[Any]) -> inspect.Parameter:
    spec = get_spec(option)
    settings: dict[str, Any] = {"help": spec.help, "metavar": spec.metavar}
    if spec.is_positional:
        declaration = typer.Argument(**settings)
    elif option.type == bool | None:
        declaration = typer.Option(f"{get_flag(option)}/--no-{option.name}", **settings)
    elif spec.is_duration:
        declaration = typer.Option(get_flag(option), **settings)
    else:
        declaration = typer.Option(get_flag(option), min=spec.minimum, max=spec.maximum, **settings)
    return inspect.Parameter(
        option.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=inspect.Parameter.empty if option.default is MISSING else option.default,
        annotation=Annotated[(str | None) if spec.is_duration else option.type, declaration],
    )
