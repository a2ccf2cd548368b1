"""What all HTML pages share: the skeleton, escaping, number formats and embedded figures."""

import base64
import io
import math
import warnings
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
from markupsafe import Markup

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def render_page(template: str, *, title: str, **values: Any) -> str:
    """Fill `templates/<template>`, which extends `page.html`. Every value is escaped."""
    return _environment().get_template(template).render(title=title, **values)


def embed_figure(figure: "Figure", description: str) -> Markup:
    """Return a matplotlib figure as an `<img>` that carries its own data.

    The image is SVG whose text the browser draws, so every script that the reader has a font for
    shows. Draw many points with `rasterized=True`, and pass users' text through `plot_text`.
    """
    import matplotlib

    image = io.BytesIO()
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "metaseed"}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(image, format="svg", dpi=144, metadata={"Date": None, "Creator": None})
    data = base64.b64encode(image.getvalue()).decode()
    return Markup('<img alt="{}" src="data:image/svg+xml;base64,{}">').format(description, data)


def save_figure(figure: "Figure", path: Path) -> None:
    """Write a figure for print, in the format of the suffix. Publishers refuse Type 3 fonts."""
    import matplotlib

    undated = {"CreationDate": None} if path.suffix == ".pdf" else {}
    with matplotlib.rc_context({"pdf.fonttype": 42}):
        figure.savefig(path, dpi=300, metadata=undated)


def plot_text(text: str) -> str:
    """Return `text` so that matplotlib draws it as typed, not as a formula."""
    return "".join(c if c.isprintable() else " " for c in text).replace("$", r"\$")


def format_number(value: float, digits: int = 4) -> str:
    """Round to `digits` significant figures, keeping whole units, as in 12,346 and 0.01235."""
    if not math.isfinite(value):
        return "–"
    if value and not 1e-4 <= abs(value) < 1e15:
        return f"{value:.{digits}g}"
    decimals = max(0, digits - 1 - math.floor(math.log10(abs(value) or 1)))
    text = f"{value + 0.0:,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("metaseed.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = format_number
    return environment
