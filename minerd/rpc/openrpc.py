"""The OpenRPC document, made from the types that check each call."""

from functools import cache
from typing import Any

import msgspec

from minerctl import __version__
from minerd.rpc.descriptions import describe
from minerd.rpc.registry import METHODS


@cache
def document() -> dict[str, Any]:
    methods = list(METHODS.values())
    types = [kind for method in methods for kind in (method.params, method.result)]
    schemas, components = msgspec.json.schema_components(
        types, ref_template="#/components/schemas/{name}"
    )
    described = []
    for method, params, result in zip(methods, schemas[::2], schemas[1::2], strict=True):
        shape = components[params["$ref"].rpartition("/")[2]]
        described.append(
            {
                "name": method.name,
                "summary": method.summary,
                "x-writes": method.writes,
                "paramStructure": "by-name",
                "params": [
                    {
                        "name": name,
                        "description": describe(method.name, name),
                        "required": name in shape["required"],
                        "schema": schema,
                    }
                    for name, schema in sorted(
                        shape["properties"].items(),
                        key=lambda item: item[0] not in shape["required"],
                    )
                ],
                "result": {"name": "result", "schema": result},
            }
        )
    return {
        "openrpc": "1.3.2",
        "info": {"title": "minerd", "version": __version__},
        "methods": described,
        "components": {"schemas": components},
    }
