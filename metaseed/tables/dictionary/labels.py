"""Short labels for questions whose names are too long for a report."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise, takewhile

_LONGEST = 50  # letters that fit a line of a segment's card
_SHARED = 25  # letters at the start; fewer are shared by chance
_HEAD_WORDS = 3


def short_labels(names: Sequence[str], last_header_row: Sequence[str] = ()) -> dict[str, str]:
    """Label the items of a battery by what follows their common question.

    Where two batteries have the same items, the question's first words stay.
    """
    starts: dict[str, int] = {}
    for pair in pairwise(names):
        shared = "".join(a for a, _ in takewhile(lambda x: x[0] == x[1], zip(*pair, strict=False)))
        if len(shared) >= _SHARED and max(map(len, pair)) > _LONGEST:
            start = max(shared.rfind(mark) for mark in " _[") + 1
            starts |= {name: min(start, starts.get(name, start)) for name in pair}
    labels = {name: name[start:].strip("[] ") for name, start in starts.items()}
    for name, item in zip(names, last_header_row, strict=False):
        if name in labels and item.strip() and name.endswith(item.strip()):
            labels[name] = item.strip()
    counts = Counter([*labels.values(), *names])
    for name, label in labels.items():
        if counts[label] > 1 or not any(map(str.isalpha, label)):
            labels[name] = " ".join(name.replace("_", " ").split()[:_HEAD_WORDS]) + f"… {label}"
    counts = Counter(labels.values())
    return {name: label for name, label in labels.items() if counts[label] == 1}
