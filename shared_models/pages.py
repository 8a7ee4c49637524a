"""Filling in HTML templates. Every value is escaped, so ids and names stay text."""

import base64
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined


def render(package: str, template: str, /, **values: object) -> str:
    """`template` is a path within `package`."""
    return _environment(package).get_template(template).render(values)


def data_url(content: bytes, media_type: str = "image/svg+xml") -> str:
    """An image that travels inside its page. Templates have it as a filter."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


@cache
def _environment(package: str) -> Environment:
    environment = Environment(
        loader=PackageLoader(package, "."), autoescape=True, undefined=StrictUndefined
    )
    environment.filters["data_url"] = data_url
    return environment
