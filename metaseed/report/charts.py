"""Positions for the charts of the table report, which its template draws as SVG.

They are plain shapes; importing matplotlib for them would slow every run.
"""

import colorsys
import datetime
import re
from os.path import commonprefix
from typing import Any

import numpy as np

from metaseed.report import wording

WIDTH, MAP_HEIGHT, CURVE_HEIGHT = 640, 460, 240
LEFT, RIGHT, TOP, BELOW = 84, 14, 14, 34  # margins; the first and last hold the ticks' labels
BAR, RIBBON = 24, 44  # heights in the chart of splits
_INSET = 12
_NAMED_ROWS = 60  # up to so many, names are written on the map
_LETTER, _LINE = 6.2, 11  # the room that such a name takes
_LEAST_FLOW = 0.004  # of all rows; a thinner ribbon is not drawn
# Okabe and Ito's palette, which stays distinct under colour blindness, without its yellow;
# then a violet and a brown.
_FIRST_COLOURS = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#cc79a7",
    "#d55e00",
    "#56b4e9",
    "#5d4a98",
    "#8c6d31",
)


def colour(cluster: int) -> str:
    """Return a cluster's colour; past the palette, hues step by the golden angle."""
    if cluster < len(_FIRST_COLOURS):
        return _FIRST_COLOURS[cluster]
    rgb = colorsys.hls_to_rgb(cluster * 0.381966 % 1, (0.36, 0.5, 0.62)[cluster % 3], 0.6)
    return "#" + "".join(f"{round(255 * part):02x}" for part in rgb)


def map_chart(rows: dict[str, Any], most_labels: int) -> dict[str, Any]:
    """Fit the map to the rows that are not outliers; a far outlier is pinned to its edge."""
    points, labels, outliers, axes = (rows[key] for key in ("points", "labels", "outliers", "axes"))
    points = np.column_stack([_warped(v, axis) for v, axis in zip(points.T, axes, strict=True)])
    inliers = points if outliers.all() else points[~outliers]
    reach = 0.3 * np.ptp(inliers, axis=0)
    points = np.clip(points, inliers.min(axis=0) - reach, inliers.max(axis=0) + reach)
    middle, spans = (points.min(axis=0) + points.max(axis=0)) / 2, np.ptp(points, axis=0)
    spans = np.where(spans > 0, spans, np.maximum(np.abs(middle), 1))
    starts = np.array([LEFT + _INSET, MAP_HEIGHT - BELOW - _INSET])
    lengths = np.array([WIDTH - RIGHT - _INSET, TOP + _INSET]) - starts
    if axes[0]["kind"] == "longitude":  # a mile is as long on both axes
        pixels = np.abs(lengths) / [max(np.cos(np.radians(middle[1])), 0.1), 1]
        spans = pixels * (spans / pixels).max()
    low = middle - spans / 2
    xy = (starts + (points - low) / spans * lengths).round(1)
    ticks = [
        [
            {"at": round(starts[i] + (at - low[i]) / spans[i] * lengths[i], 1), "text": text}
            for at, text in _ticks(low[i], low[i] + spans[i], axis)
        ]
        for i, axis in enumerate(axes)
    ]
    names = [
        wording.member({"name": name, "row": row})
        for name, row in zip(rows["names"], rows["rows"].tolist(), strict=True)
    ]
    marks = list(zip(*xy.T.tolist(), names, outliers.tolist(), strict=True))
    groups = []
    for cluster in np.unique(labels).tolist():
        usual = (labels == cluster) & ~outliers
        is_labelled = usual.any() and cluster < most_labels
        groups.append(
            {"cluster": cluster, "marks": [marks[i] for i in np.flatnonzero(labels == cluster)]}
            | {"label": np.median(xy[usual], axis=0).round(1).tolist() if is_labelled else None}
        )
    is_named = len(marks) <= _NAMED_ROWS and any(rows["names"])
    return {"groups": groups, "n_rows": len(points), "radius": 4 if len(points) < 500 else 2.4} | {
        "ticks": ticks,
        "written": _written_names(marks) if is_named else [],
        "axes": axes,
        "share": rows["share"],
    }


def _written_names(marks: list[tuple[float, float, str, bool]]) -> list[tuple[float, float, str]]:
    """Put each name on the side of its dot where it covers the least."""
    taken = [(x - 4, y - 4, x + 4, y + 4) for x, y, _, _ in marks]
    # What all names begin with, up to a separator, tells none apart.
    start = commonprefix([name for _, _, name, _ in marks])  # noqa: RUF071
    shared = re.sub(r"\w*$", "", start)
    written = []
    for x, y, name, _ in marks:
        name = wording.shorten(name.removeprefix(shared), 20)
        width = _LETTER * len(name)
        corners = [(x + 6, y - _LINE / 2), (x - 6 - width, y - _LINE / 2)]
        corners += [(x - share * width, y + dy) for share in (0.5, 0, 1) for dy in (-4 - _LINE, 4)]
        lefts = np.clip(corners, [LEFT, 0], [WIDTH - width, MAP_HEIGHT])
        boxes, others = (
            np.hstack([lefts, lefts + np.array([width, _LINE])])[:, None],
            np.array(taken),
        )
        sides = np.minimum(boxes[..., 2:], others[:, 2:]) - np.maximum(
            boxes[..., :2], others[:, :2]
        )
        best = boxes[sides.clip(0).prod(axis=2).sum(axis=1).argmin(), 0].round(1).tolist()
        taken.append(tuple(best))
        written.append((best[0], best[3] - 2, name))
    return written


def _warped(values: Any, axis: dict[str, Any]) -> Any:
    return np.arcsinh(values / axis["cofactor"]) if axis["cofactor"] else values


def _ticks(low: float, high: float, axis: dict[str, Any]) -> list[tuple[float, str]]:
    """Round values between two places on an axis: each one's place, and its text."""
    cofactor, kind = axis["cofactor"], axis["kind"]
    if kind == "none":
        return []
    values = _round_steps(*(cofactor * np.sinh([low, high]) if cofactor else (low, high)))
    if cofactor:
        powers = 10.0 ** (np.floor(np.log10(cofactor)) + np.arange(20))
        for multiples in ([1, 2, 5], [1, 3], [1]):
            steps = np.outer(powers, multiples).ravel()
            steps = steps[
                (steps >= cofactor) & (_warped(steps, axis) >= low) & (_warped(steps, axis) <= high)
            ]
            if 3 <= len(steps) <= 7:
                values = steps.tolist()
                break
    return [(float(_warped(value, axis)), _tick_text(value, axis)) for value in values]


def _tick_text(value: float, axis: dict[str, Any]) -> str:
    if axis["kind"] == "date":
        day = datetime.date(1970, 1, 1).toordinal() + round(value)
        return datetime.date.fromordinal(min(max(day, 1), 3_652_059)).isoformat()
    if axis["kind"] in ("latitude", "longitude"):
        return f"{round((value + 180) % 360 - 180, 6):g}°"
    if axis["unit"] == "%":
        return f"{100 * value:g}%"
    for size, letter in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= max(size, 1e4):
            return f"{value / size:.10g}{letter}"
    return f"{value:,.10g}"


def _round_steps(low: float, high: float, most: int = 6) -> list[float]:
    unit = 10 ** np.floor(np.log10((high - low) / most))
    step = next(unit * m for m in (1, 2, 5, 10, 20) if (high - low) / (unit * m) <= most)
    return [float(f"{i * step:.12g}") for i in range(int(-(-low // step)), int(high // step) + 1)]


def curve_chart(
    k_values: list[int], values: list[float], chosen: int, bar: float | None = None
) -> dict[str, Any]:
    """Place values from 0 to 1 over k, with about ten ticks, and a `bar` that they must reach."""
    xs = np.linspace(LEFT + 2 * _INSET, WIDTH - RIGHT - _INSET, len(k_values)).round(1).tolist()

    def height(value: float) -> float:
        return round(CURVE_HEIGHT - BELOW - value * (CURVE_HEIGHT - BELOW - TOP), 1)

    step = 1 + len(k_values) // 13
    return {
        "points": [
            {"k": k, "x": x, "y": height(value), "value": value, "chosen": k == chosen}
            | {"tick": (k - chosen) % step == 0}
            for k, x, value in zip(k_values, xs, values, strict=True)
        ],
        "ticks": [{"at": height(value), "text": f"{value:g}"} for value in (0, 0.25, 0.5, 0.75, 1)],
        "bar": bar and height(bar),
    }


def splits_chart(levels: list[dict[str, Any]]) -> dict[str, Any]:
    """Place each division as a bar of its segments, joined to the one above by ribbons of rows."""
    bars, ribbons, above = [], [], np.empty(0)
    most = max(level["k"] for level in levels)
    gap = min(12, 100 / most)
    room = WIDTH - LEFT - RIGHT - gap * most
    for i, level in enumerate(levels):
        segments, y = level["clusters"], i * (BAR + RIBBON)
        widths = room * np.array([segment["share"] for segment in segments])
        flows = room * np.array([segment["sources"] for segment in segments])
        # Each segment lies below where its rows come from.
        order = np.argsort(
            flows @ above / np.maximum(widths, 1e-9) if i else -widths, kind="stable"
        )
        lefts = np.empty(len(widths))
        spread = gap * (most - 1) / max(len(widths) - 1, 1)
        lefts[order] = LEFT + np.cumsum(widths[order] + spread) - widths[order] - spread
        leaving, arriving = above.copy(), lefts.copy()
        for c, source in ((c, source) for c in order for source in above.argsort()):
            if (width := flows[c, source]) >= _LEAST_FLOW * room:
                ribbons.append(_ribbon(leaving[source], arriving[c], width, y - RIBBON))
            leaving[source] += width
            arriving[c] += width
        boxes = [
            segment | {"x": round(x, 1), "width": round(width, 1)}
            for segment, x, width in zip(segments, lefts.tolist(), widths.tolist(), strict=True)
        ]
        bars.append({"k": level["k"], "y": y, "boxes": boxes})
        above = lefts
    return {"bars": bars, "ribbons": ribbons, "height": len(levels) * (BAR + RIBBON) - RIBBON + 2}


def _ribbon(start: float, end: float, width: float, top: float) -> str:
    middle, bottom = top + RIBBON / 2, top + RIBBON
    a, b, c, d = (f"{x:.1f}" for x in (start, end, end + width, start + width))
    down, up = f"C{a} {middle} {b} {middle} {b} {bottom}", f"C{c} {middle} {d} {middle} {d} {top}"
    return f"M{a} {top}{down}H{c}{up}Z"
