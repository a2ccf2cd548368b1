"""A latitude and a longitude as one place on the globe.

The globe is turned so that the middle of the places faces the viewer. Places within a region are
then mapped onto a plane (Lambert's azimuthal projection); places all over the globe keep three
coordinates. A region gets no third one, because the outlier model would measure its curvature.
"""

import re
from collections.abc import Iterable

import numpy as np

LATITUDE, LONGITUDE = "latitude", "longitude"
LIMITS = {LATITUDE: (-90, 90), LONGITUDE: (-180, 360)}
_WORDS = {
    LATITUDE: r"lat|latt?itude?|latitudine|breitengrad|широта|纬度|緯度",
    LONGITUDE: r"lon|lng|long|longt?itud(?:in)?e?|längengrad|долгота|经度|経度",
}
_FLAT_WITHIN = np.cos(np.radians(35))  # up to there, the projection is true within 5%


def find_pairs(names: Iterable[str]) -> list[tuple[str, str]]:
    """Return the names of each latitude and longitude that are alike in their other words."""
    found: dict[str, dict[str, str]] = {LATITUDE: {}, LONGITUDE: {}}
    for name in names:
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.sub(r"(?<=\S) *[(\[].*?[)\]]", "", name))
        words = " ".join(re.findall(r"[^\W\d_]+|\d+", spaced.lower()))
        words = re.sub(r" [xynew]$|^[xy] ", "", words)
        for kind, pattern in _WORDS.items():
            rest, count = re.subn(rf"\b(?:{pattern})\b", "", words)
            if count == 1:
                found[kind].setdefault(rest, name)
    longitudes = found[LONGITUDE]
    return [
        (name, longitudes[rest]) for rest, name in found[LATITUDE].items() if rest in longitudes
    ]


def are_degrees(values: np.ndarray, kind: str) -> bool:
    """Whether nearly all values lie in the range of a latitude, or of a longitude."""
    low, high = LIMITS[kind]
    return bool(((values >= low) & (values <= high)).mean() > 0.95)


def middle_of(degrees: np.ndarray) -> tuple[float, float]:
    """Return the latitude and longitude of the mean direction of some places."""
    latitude, longitude = _degrees(np.nanmean(_directions(degrees), axis=0, keepdims=True))[0]
    return float(latitude), float(longitude)


def are_regional(degrees: np.ndarray, middle: tuple[float, float]) -> bool:
    """Whether all places but the farthest 1% lie where a flat map is true."""
    heights = _directions(degrees) @ _frame(middle)[2]
    return bool(np.nanquantile(heights, 0.01) > _FLAT_WITHIN)


def project(degrees: np.ndarray, middle: tuple[float, float], is_flat: bool) -> np.ndarray:
    """Return north, east and, unless flat, height, in radii of the globe."""
    turned = _directions(degrees) @ _frame(middle).T
    if not is_flat:
        return turned
    return turned[:, :2] * np.sqrt(2 / np.maximum(1 + turned[:, 2:], 1e-12))


def unproject(points: np.ndarray, middle: tuple[float, float]) -> np.ndarray:
    """Undo `project`."""
    if points.shape[1] == 2:
        squares = (points**2).sum(axis=1, keepdims=True)
        points = np.hstack([points * np.sqrt(np.maximum(1 - squares / 4, 0)), 1 - squares / 2])
    return _degrees(points @ _frame(middle))


def longitude_near(longitudes: np.ndarray, reference: np.ndarray | float) -> np.ndarray:
    """Return the same longitudes, written within 180 degrees of the reference."""
    return reference + (longitudes - reference + 180) % 360 - 180


def _directions(degrees: np.ndarray) -> np.ndarray:
    latitude, longitude = np.radians(degrees).T
    ring = np.cos(latitude)
    return np.column_stack([ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)])


def _degrees(directions: np.ndarray) -> np.ndarray:
    x, y, z = directions.T
    return np.degrees(np.column_stack([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)]))


def _frame(middle: tuple[float, float]) -> np.ndarray:
    """The directions north, east and up at a place."""
    latitude, longitude = middle
    return _directions(np.array([[latitude + 90, longitude], [0, longitude + 90], middle]))
