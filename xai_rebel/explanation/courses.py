"""The runs that equations are asked to make, and the samples of them that count."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xai_rebel.core import rollout
from xai_rebel.explanation.modes import Projected
from xai_rebel.fitting.settings import NetworkSettings

GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass(frozen=True, eq=False)
class Course:
    """Runs back to back: their starts as POD coefficients, and a row for each of their steps."""

    starts: np.ndarray  # (run, mode)
    lengths: np.ndarray  # (run,)
    inputs: np.ndarray  # (row, input)
    recorded: np.ndarray  # (row,) whether the state there is wanted
    dt: float

    @classmethod
    def of(cls, starts: np.ndarray, inputs: np.ndarray, wanted: np.ndarray, dt: float) -> Course:
        """For `(run, time, input)` inputs. The steps `wanted` are `(step,)` or `(run, step)`."""
        count, steps, width = inputs.shape
        recorded = np.zeros((count, steps), bool)
        recorded[np.arange(count)[:, None], wanted] = True
        rows = np.ascontiguousarray(inputs).reshape(count * steps, width)
        return cls(starts, np.full(count, steps), rows, recorded.ravel(), dt)

    def __add__(self, other: Course) -> Course:
        return Course(
            np.vstack([self.starts, other.starts]),
            np.append(self.lengths, other.lengths),
            np.vstack([self.inputs, other.inputs]),
            np.append(self.recorded, other.recorded),
            self.dt,
        )

    @cached_property
    def spans(self) -> np.ndarray:
        return rollout.spans_of(self.lengths.cumsum() - self.lengths, self.lengths)

    @cached_property
    def times(self) -> np.ndarray:
        return self.dt * (np.arange(len(self.inputs)) - np.repeat(self.spans[:, 0], self.lengths))


@dataclass(frozen=True, eq=False)
class Sampled:
    """A course whose recorded rows fall into equally long segments, each within one run.

    Neighbouring steps say the same, so one step stands for each stratum of time. The sum of the
    weighted squared misses then estimates the share of the variance that whole runs miss.
    """

    course: Course
    owners: np.ndarray  # (segment,) its run
    targets: np.ndarray  # (segment, sample, kept mode)
    roots: np.ndarray  # (segment, sample, 1) square roots of the weights
    lost: float  # the share that lies outside the kept modes
    outputs: np.ndarray  # (segment, sample, output), if they are fitted
    output_roots: np.ndarray  # (segment, sample, 1)
    drives: np.ndarray  # (row, input) the inputs that led to each sample
    shares: np.ndarray  # (segment,) of the loss

    @classmethod
    def of(
        cls,
        groups: Sequence[Projected],
        shares: Sequence[float],
        rank: int,
        horizon: int | None,
        dt: float,
        settings: NetworkSettings,
        state_share: float,
    ) -> Sampled:
        """Of the first `horizon` steps. Each group has its share of the loss.

        The state's error counts with the weight `state_share`, and the outputs' in full.
        """
        lengths = [min(group.inputs.shape[1], horizon or group.inputs.shape[1]) for group in groups]
        segment, budget = min(settings.segment, *lengths), settings.sampled_numbers / rank
        # Among hundreds of short runs, each can spare only a few samples.
        segment = min(segment, max(int(budget / sum(map(len, groups))), settings.least_segment))
        parts = []
        for group, share, steps in zip(groups, shares, lengths, strict=True):
            count = len(group.inputs)
            wanted = min(budget / len(groups) / count, steps / settings.least_stratum)
            segments = int(np.clip(round(wanted / segment), 1, steps // segment))
            times, widths = _strata(count, steps, segments * segment, settings.strata_power)
            picked = np.arange(count)[:, None], times
            evenly = np.tile(widths * share / (count * steps), (count, 1))
            weights = evenly * state_share / group.variance
            outputs = group.inputs[..., :0] if group.outputs is None else group.outputs
            by_segment = count * segments, segment
            kept, discarded = np.split(group.coefficients[picked], [rank], 2)
            parts.append(
                cls(
                    Course.of(group.coefficients[:, 0], group.inputs[:, :steps], times, dt),
                    np.repeat(np.arange(count), segments),
                    kept.reshape(-1, segment, rank),
                    np.sqrt(weights).reshape(-1, segment, 1),
                    float((weights * (group.outside[picked] + (discarded**2).sum(2))).sum()),
                    outputs[picked].reshape(*by_segment, -1),
                    # A model gives no output before its first step.
                    np.sqrt(evenly * (times > 0) / group.output_variance).reshape(*by_segment, 1),
                    group.inputs[picked[0], (times - 1).clip(0)].reshape(times.size, -1),
                    evenly.reshape(by_segment).sum(1),
                )
            )
        return sum(parts[1:], parts[0])

    @cached_property
    def weighted_outputs(self) -> np.ndarray:
        """`(row, output)`."""
        return (self.outputs * self.output_roots).reshape(self.roots.size, -1)

    def __add__(self, other: Sampled) -> Sampled:
        return Sampled(
            self.course + other.course,
            np.append(self.owners, len(self.course.starts) + other.owners),
            np.vstack([self.targets, other.targets]),
            np.vstack([self.roots, other.roots]),
            self.lost + other.lost,
            np.vstack([self.outputs, other.outputs]),
            np.vstack([self.output_roots, other.output_roots]),
            np.vstack([self.drives, other.drives]),
            np.append(self.shares, other.shares),
        )


def _strata(runs: int, steps: int, count: int, power: float) -> tuple[np.ndarray, np.ndarray]:
    """A step from each of `count` strata, `(run, stratum)`, and the strata's widths.

    The golden ratio picks the place within a stratum, so that no period aliases.
    """
    index = np.arange(count + 1)
    edges = index + np.round((steps - count) * (index / count) ** power).astype(int)
    phases = np.add.outer(np.arange(runs), index[:-1]) * GOLDEN_RATIO % 1
    return edges[:-1] + (phases * np.diff(edges)).astype(int), np.diff(edges)
