"""Validates against the JSON Schemas that the package ships."""

import json
from importlib import resources
from pathlib import Path

import jsonschema
from referencing import Registry, Resource

SCHEMAS = {
    name: json.loads((resources.files("arm_passes") / "schemas" / f"{name}.schema.json").read_text())
    for name in ("manifest", "report")
}
REGISTRY = Registry().with_resources((each["$id"], Resource.from_contents(each)) for each in SCHEMAS.values())


def validated(name, path):
    document = json.loads(Path(path).read_text(encoding="utf-8"))
    jsonschema.Draft202012Validator(SCHEMAS[name], registry=REGISTRY).validate(document)
    return document
