"""What the HTML pages share. Each is one file, with no script and nothing to fetch."""

import base64
from pathlib import Path
from typing import Any

import jinja2

from vla_ros.core.observation import Array
from vla_ros.pages import charts
from vla_ros.robot.codecs.image import encode_image


def figure(value: float | None, scale: float = 1.0) -> str:
    """Format `value * scale` with about three significant digits."""
    if value is None:
        return "n/a"
    return f"{value * scale:.0f}" if abs(value * scale) >= 999.5 else f"{value * scale:.3g}"


def inline_jpeg(rgb: Array) -> str:
    return base64.b64encode(encode_image(rgb, ".jpg")).decode()


def render_page(template: Path, /, **values: Any) -> str:
    """Fill in a template, which may extend page.html and import chart.html. All text is escaped."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([template.parent, Path(__file__).parent]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(figure=figure)
    environment.globals.update(box=charts)
    return environment.get_template(template.name).render(**values)
