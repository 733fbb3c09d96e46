"""The suite file's JSON Schema, for editors. It admits the short forms that the reader does."""

import json
from typing import Any

from pydantic import ValidationError
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from opgauge.suite.model import Suite
from opgauge.suite.sections import Section

_BARE_FORMS: list[tuple[Any, JsonSchemaValue]] = [
    ("text", {"type": "string"}),
    (["text"], {"type": "array", "items": {"type": "string"}}),
    (True, {"const": True}),
    (None, {"type": "null"}),
]
_DESCRIPTIONS = {
    "framework": "The kind of array that a kernel takes.",
    "device": "cpu, cuda, cuda:1, or any device that the framework knows.",
    "modes": "How the framework runs each case.",
    "dtypes": "By default all that the op and the framework have.",
    "requirements": "Installed for each revision, over the packages that opgauge runs with.",
    "build": "A shell command, run in the checkout with the revision's Python first on PATH.",
    "ops": "The framework's own ops. By default the whole catalogue, unless something else is named.",
    "include": "Built-in suites.",
    "kernels": "The repository's own functions, each as package.module:function.",
    "models": "Whole torch models, each as package.module:function, which returns (model, args, keywords).",
    "pytest": "Existing tests, whose numerical assertions become cases.",
    "cases": "Literal cases, on top of the generated ones.",
    "tolerance": "A profile's name, or ulp, or both rtol and atol; for a lossy op, sqnr or relative_l2.",
    "known_failures": "Cases whose failure fails no run.",
    "fail_on": "The lowest rank of finding that fails a run.",
    "huge": "Adds cases whose offsets pass 2^31 elements. They take gigabytes.",
    "timeout": "Seconds that one case may take.",
}


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        """A key whose entries are all commented out is null."""
        found = super().default_schema(schema)
        default = {"default": found.pop("default")} if "default" in found else {}
        choices = found["anyOf"] if found.keys() == {"anyOf"} else [found]
        return {"anyOf": choices if {"type": "null"} in choices else [*choices, {"type": "null"}], **default}

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        section: type[Section] = schema["cls"]
        keys = super().model_schema(schema)
        bare = [form for example, form in _BARE_FORMS if _reads(section, example)]
        if section.shorthand and {"type": "string"} not in bare:
            bare.append(keys["properties"][section.shorthand])
        return {"anyOf": [keys, *bare]} if bare else keys


def _reads(section: type[Section], value: Any) -> bool:
    try:
        section.model_validate(value)
    except ValidationError:
        return False
    return True


def suite_schema() -> str:
    schema = Suite.model_json_schema(schema_generator=_Generator)
    for key, text in _DESCRIPTIONS.items():
        schema["properties"][key]["description"] = text
    return json.dumps({"$schema": _Generator.schema_dialect, **schema, "title": "opgauge.yaml"}, indent=1) + "\n"
