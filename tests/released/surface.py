"""What a program written against a release can name, as sets of lines. A later release may only add to them."""

import dataclasses
import importlib
import inspect
from contextlib import suppress

import pydantic
import typer

from opgauge_cli.main import app

# Those that the docs call public.
MODULES = ["opgauge.client", "opgauge.errors", "opgauge.records", "opgauge_runner.job", "opgauge_runner.probe.backends"]


def names():
    """Each public name, its members, and their parameters with the place of those that can be given by position."""
    for module, name in [(each, name) for each in MODULES for name in importlib.import_module(each).__all__]:
        value, path = getattr(importlib.import_module(module), name), f"{module}:{name}"
        yield path
        if inspect.isclass(value) and issubclass(value, pydantic.BaseModel):
            yield from (f"{path}.{field}" for field in value.model_fields)
        else:
            yield from _parameters(path, value)
        for member, attribute in _members(value):
            yield f"{path}.{member}"
            yield from _parameters(f"{path}.{member}", attribute)


def _members(value):
    if dataclasses.is_dataclass(value):
        yield from ((field.name, None) for field in dataclasses.fields(value))
    for owner in getattr(value, "__mro__", ()):
        if owner.__module__.startswith("opgauge"):
            yield from ((name, each) for name, each in vars(owner).items() if not name.startswith(("_", "model_")))


def _parameters(path, value):
    if inspect.isfunction(value) or inspect.isclass(value):
        with suppress(ValueError):  # a built-in constructor
            for place, each in enumerate(inspect.signature(value).parameters.values()):
                yield f"{path}({each.name})"
                if each.kind == each.POSITIONAL_OR_KEYWORD:
                    yield f"{path}({each.name} at {place})"


def flags(command=None, path="opgauge"):
    command = command or typer.main.get_command(app)
    yield path
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    yield from (f"{path} <argument {place}>" for place in range(len(arguments)))
    for each in command.params:
        if each not in arguments:
            yield from (f"{path} {flag}" for flag in (*each.opts, *each.secondary_opts))
        if each.envvar:
            yield f"{path} ${each.envvar}"
    for name, child in getattr(command, "commands", {}).items():
        yield from flags(child, f"{path} {name}")


def routes(openapi):
    """Each route with its parameters, and every key that its bodies can hold."""
    for path, methods in openapi["paths"].items():
        for method, route in methods.items():
            name = f"{method.upper()} {path}"
            yield name
            yield from (f"{name} ?{each['name']}" for each in route.get("parameters", ()) if each["in"] != "path")
            replies = {code: reply for code, reply in route["responses"].items() if code.startswith("2")}
            for word, body in (("takes", route.get("requestBody")), ("gives", replies)):
                yield from (f"{name} {word} {key}" for key in _keys(body, openapi["components"]["schemas"]))


def _keys(node, schemas, prefix="", within=()):
    if isinstance(node, list):
        for each in node:
            yield from _keys(each, schemas, prefix, within)
    elif isinstance(node, dict):
        for key, value in node.items():
            if key == "$ref" and value not in within:
                yield from _keys(schemas[value.rpartition("/")[2]], schemas, prefix, (*within, value))
            elif key == "properties":
                for name, each in value.items():
                    yield prefix + name
                    yield from _keys(each, schemas, f"{prefix}{name}.", within)
            else:
                yield from _keys(value, schemas, prefix, within)
