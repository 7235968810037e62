"""Checks a page's YAML blocks against the models that the Kubernetes and KServe SDKs generate from their API schemas.

Prints the manifests and their faults as JSON.
"""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import kserve.models
import kubernetes.client
import yaml

PLAIN = {"str": (str,), "int": (int,), "bool": (bool,), "object": (object,)}


def model_class(name: str) -> type:
    return getattr(kubernetes.client, name, None) or getattr(kserve.models, name)


def faults(value: object, type_name: str, path: str) -> Iterator[str]:
    item = re.fullmatch(r"[Ll]ist\[(.*)\]", type_name)
    entry = re.fullmatch(r"[Dd]ict[(\[]str, (.*)[)\]]", type_name)
    if not isinstance(value, PLAIN.get(type_name, (list,) if item else (dict,))):
        yield f"{path} must be {type_name}"
    elif item and isinstance(value, list):
        for index, one in enumerate(value):
            yield from faults(one, item[1], f"{path}[{index}]")
    elif isinstance(value, dict) and type_name not in PLAIN:
        types = dict.fromkeys(value, entry[1]) if entry else field_types(model_class(type_name))
        for key, one in value.items():
            yield from faults(one, types[key], f"{path}.{key}") if key in types else [f"{path}.{key} is unknown"]


def field_types(model: type) -> dict[str, str]:
    return {key: model.openapi_types[name] for name, key in model.attribute_map.items()}


def main(page: str) -> None:
    blocks = re.findall(r"^```yaml\n(.*?)^```", Path(page).read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)
    manifests = [manifest for block in blocks for manifest in yaml.safe_load_all(block)]
    found = [
        fault
        for one in manifests
        for fault in faults(one, one["apiVersion"].split("/")[-1].capitalize() + one["kind"], one["kind"])
    ]
    print(json.dumps({"manifests": manifests, "faults": found}))


if __name__ == "__main__":
    main(sys.argv[1])
