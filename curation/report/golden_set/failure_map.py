"""Lay out topics as a bubble chart with non-overlapping circles and labels."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from unicodedata import east_asian_width

from curation.report.filters import truncate_text
from curation.report.golden_set.failures import ListedGroup
from curation.sets.manifest import Cluster

WIDTH, HEIGHT = 720, 480
MARGIN = 44
MIN_BUBBLES = 3
MIN_RADIUS, MAX_RADIUS = 3.5, 46
MAX_AREA_FRACTION = 0.13
"""The maximum fraction of the map's area that bubbles cover, before `MIN_RADIUS` is applied."""
BUBBLE_SPACING = 1.5
GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))


@dataclass(frozen=True)
class Bubble:
    """A cluster's circle, in SVG units. `color_index` selects the CSS color class."""

    cluster: Cluster
    color_index: int
    x: float
    y: float
    radius: float


@dataclass(frozen=True)
class Label:
    """A text label and its bounding box, centered on `(x, y)`, in SVG units."""

    text: str
    x: float
    y: float
    half_width: float
    half_height: float

    def overlaps_box(self, x: float, y: float, half_width: float, half_height: float) -> bool:
        """Return whether this label overlaps the box centered on `(x, y)` with `half_width` and `half_height`."""
        return abs(self.x - x) < self.half_width + half_width and abs(self.y - y) < self.half_height + half_height

    def compute_occlusion(self, bubbles: Iterable[Bubble]) -> float:
        """Return the sum of the radii of the `bubbles` whose bounding boxes this label overlaps."""
        return sum(
            bubble.radius for bubble in bubbles if self.overlaps_box(bubble.x, bubble.y, bubble.radius, bubble.radius)
        )


@dataclass(frozen=True)
class FailureMap:
    """The bubbles and labels of the chart, with its size in SVG units."""

    bubbles: list[Bubble]
    labels: list[tuple[str, int, list[Label]]]
    """`(CSS class, font size, labels)` per viewport. A narrow one scales the map down, so it gets fewer, larger labels.
    """
    width: int = WIDTH
    height: int = HEIGHT


def build_failure_map(failures: Sequence[ListedGroup]) -> FailureMap | None:
    """Lay out the listed topics of `failures`, or return None if fewer than `MIN_BUBBLES` have a position."""
    points = [
        (row.cluster.model_copy(update={"runs": row.total.run_count}), failure.color_index, row.cluster.position)
        for failure in failures
        for row in failure.topics
    ]
    sorted_points = sorted(
        ((cluster, color_index, position) for cluster, color_index, position in points if position),
        key=lambda point: -point[0].runs,
    )
    if len(sorted_points) < MIN_BUBBLES:
        return None
    run_counts = [max(cluster.runs, 1) for cluster, _, _ in sorted_points]
    scale = min(
        MAX_RADIUS / math.sqrt(run_counts[0]), math.sqrt(MAX_AREA_FRACTION * WIDTH * HEIGHT / math.pi / sum(run_counts))
    )
    bubbles: list[Bubble] = []
    for cluster, color_index, (relative_x, relative_y) in sorted_points:
        radius = max(scale * math.sqrt(cluster.runs), MIN_RADIUS)
        x, y = _find_free_position(
            _scale_coordinate(WIDTH, relative_x), _scale_coordinate(HEIGHT, 1 - relative_y), radius, bubbles
        )
        bubbles.append(Bubble(cluster, color_index, round(x, 1), round(y, 1), round(radius, 1)))
    return FailureMap(
        bubbles, [("wide", 12, _position_labels(bubbles, 12, 12)), ("narrow", 24, _position_labels(bubbles, 24, 5))]
    )


def _scale_coordinate(length: int, fraction: float) -> float:
    return MARGIN + (length - 2 * MARGIN) * min(1, max(0, fraction))


def _iter_spiral_points(x: float, y: float, stride: float) -> Iterator[tuple[float, float]]:
    for index in count():
        distance = stride * math.sqrt(index)
        yield x + distance * math.cos(index * GOLDEN_ANGLE), y + distance * math.sin(index * GOLDEN_ANGLE)


def _find_free_position(x: float, y: float, radius: float, placed_bubbles: list[Bubble]) -> tuple[float, float]:
    """Search outward from `(x, y)` for a position that overlaps none of `placed_bubbles`, falling back to `(x, y)`.

    Larger bubbles are placed first, so smaller ones are displaced.
    """
    circles = sorted(
        (math.hypot(bubble.x - x, bubble.y - y), bubble.x, bubble.y, bubble.radius + radius + BUBBLE_SPACING)
        for bubble in placed_bubbles
    )
    for position in _iter_spiral_points(x, y, max(radius / 2, 4)):
        is_in_bounds = radius < position[0] < WIDTH - radius and radius < position[1] < HEIGHT - radius
        if is_in_bounds and all(
            math.hypot(position[0] - cx, position[1] - cy) >= min_distance for _, cx, cy, min_distance in circles
        ):
            return position
        if math.dist(position, (x, y)) > WIDTH:
            break
    return x, y


def _position_labels(bubbles: list[Bubble], font_size: int, limit: int) -> list[Label]:
    """Position each label on or next to its bubble, minimizing occlusion. Omit any that would cover another large
    bubble.
    """
    labels: list[Label] = []
    for bubble in bubbles[:limit]:
        keyword_text = ", ".join(bubble.cluster.keywords[:2])
        text = truncate_text(keyword_text if len(keyword_text) <= 20 else bubble.cluster.keywords[0], 26)
        half_width = sum(0.5 if east_asian_width(character) in "WF" else 0.33 for character in text) * font_size
        x, label_offset = round(min(max(bubble.x, half_width), WIDTH - half_width), 1), bubble.radius + font_size * 0.7
        y_offsets = (
            [0, -label_offset, label_offset] if bubble.radius > font_size * 1.3 else [-label_offset, label_offset]
        )
        if half_width < bubble.radius * 1.4:
            y_offsets = [0]
        candidates = [
            Label(text, x, round(bubble.y + y_offset, 1), half_width, font_size / 2) for y_offset in y_offsets
        ]
        other_bubbles = [other_bubble for other_bubble in bubbles if other_bubble is not bubble]
        valid_candidates = [
            candidate
            for candidate in candidates
            if font_size / 2 < candidate.y < HEIGHT - font_size / 2
            and not any(
                candidate.overlaps_box(
                    other_bubble.x, other_bubble.y, other_bubble.half_width + font_size / 2, font_size
                )
                for other_bubble in labels
            )
            and not any(
                candidate.overlaps_box(other_bubble.x, other_bubble.y, 0, other_bubble.radius / 2)
                for other_bubble in other_bubbles
                if other_bubble.radius > font_size
            )
        ]
        if text and valid_candidates:
            labels.append(min(valid_candidates, key=lambda candidate: candidate.compute_occlusion(other_bubbles)))
    return labels
