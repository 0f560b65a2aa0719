"""Self-contained HTML pages. Every value is escaped."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

_TEMPLATES = Environment(
    loader=PackageLoader("pcgraph.reporting"), autoescape=True, undefined=StrictUndefined
)


def render(template: str, **values: Any) -> str:
    """Fill in a file of `templates`."""
    return _TEMPLATES.get_template(template).render(values)
