"""The findings for one subject: what recurs over seeds, and how it stands against surrogates."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from xai_rebel.core.data_fit import DataFit, fit_entries
from xai_rebel.core.plain import plain
from xai_rebel.explanation.result import Explanation
from xai_rebel.networks.training.result import Training
from xai_rebel.studies.portrait import Portrait
from xai_rebel.studies.recurrence import Spread, grouped, matches, real_loadings, recurs

Verdict = Literal["linear", "nonlinear", "oscillation", "multistable", "chaos", "undecided"]
SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class Standing:
    """A figure over seeds and over surrogates, and the rank test of its median among the latter."""

    seeds: Spread
    surrogates: Spread
    p: float

    @classmethod
    def of(cls, seeds: Sequence[float], surrogates: Sequence[float]) -> Standing:
        real = Spread.of(seeds)
        as_large = sum(value >= real.median for value in surrogates)
        return cls(real, Spread.of(surrogates), (1 + as_large) / (1 + len(surrogates)))

    @property
    def stands_out(self) -> bool:
        return self.p <= SIGNIFICANCE


@dataclass(frozen=True)
class Finding:
    """A mode, an attractor or an input's effect, and in how many `seeds` and `surrogates` it is.

    `share` is of the variance for a mode, and of the data's states for an attractor. An input has
    a `standing`, and its counts are of the networks in which its effect has the usual pattern.
    """

    kind: str
    seeds: int
    surrogates: int
    recurs: bool
    loadings: dict[str, Spread]
    share: Spread | None = None
    period: Spread | None = None
    time_constant: Spread | None = None
    standing: Standing | None = None


@dataclass(frozen=True, eq=False)
class Subject:
    """`trainings`, `explanations` and `seeds` have one entry for each seed."""

    name: str
    trainings: tuple[Training, ...]
    explanations: tuple[Explanation, ...]
    seeds: tuple[Portrait, ...]
    surrogates: tuple[Portrait, ...]

    @property
    def regions(self) -> tuple[str, ...]:
        return self.trainings[0].network.output_names

    @property
    def data_fit(self) -> DataFit:
        """The seeds hold out different parts, so their mean errors are a cross-validation."""
        return DataFit.mean_of([one.data_fit for one in self.trainings])

    @property
    def beats_baselines(self) -> bool:
        return self.data_fit.beats_baselines

    @property
    def nonlinearity(self) -> Standing:
        """How far nonlinear terms lowered the held-out loss."""
        return Standing.of([one.gain for one in self.seeds], [one.gain for one in self.surrogates])

    @property
    def verdict(self) -> Verdict:
        """`linear` means that nothing tells the data from linear noise, not that they are that."""
        nonlinear = [one for one in self.seeds if not one.is_linear]
        if 2 * len(nonlinear) <= len(self.seeds):
            return "linear"
        if not self.nonlinearity.stands_out:
            could_have = 1 / (1 + len(self.surrogates)) == self.nonlinearity.p
            return "undecided" if could_have else "linear"
        fate, count = Counter(one.fate for one in nonlinear).most_common(1)[0]
        if not recurs(count, len(self.seeds)):
            return "undecided"
        return "nonlinear" if fate == "fixed point" else fate

    @property
    def attractors(self) -> list[Finding]:
        others = [one.attractors for one in self.surrogates]
        return [
            Finding(
                group.members[0].kind,
                len(group.members),
                len(matches(group.members[0], others)),
                recurs(len(group.members), len(self.seeds)),
                loadings_by(self.regions, [member.pattern for member in group.members]),
                group.spread("share"),
                group.spread("period"),
            )
            for group in grouped([one.attractors for one in self.seeds])
        ]

    @property
    def modes(self) -> list[Finding]:
        """Those that recur come first, and among them the largest."""
        others = [one.modes for one in self.surrogates]
        found = [
            Finding(
                "decay" if group.members[0].period is None else "rotation",
                len(group.members),
                len(matches(group.members[0], others)),
                recurs(len(group.members), len(self.seeds)),
                loadings_by(self.regions, list(real_loadings(group.members))),
                group.spread("share"),
                group.spread("period"),
                group.spread("time_constant"),
            )
            for group in grouped([one.modes for one in self.seeds])
        ]
        return sorted(found, key=lambda f: (not f.recurs, -(f.share.median if f.share else 0)))

    @property
    def inputs(self) -> dict[str, Finding]:
        names = self.trainings[0].network.input_names
        return {name: self._input(k) for k, name in enumerate(names)}

    def _input(self, k: int) -> Finding:
        real, null = ([one.effects[k] for one in side] for side in (self.seeds, self.surrogates))
        usual = np.median([effect.pattern for effect in real], 0)
        # The same pattern leaves less than half of the usual one's square.
        seeds, surrogates = (
            sum(bool(np.sum((e.pattern - usual) ** 2) < np.sum(usual**2) / 2) for e in side)
            for side in (real, null)
        )
        loadings = loadings_by(self.regions, [effect.pattern for effect in real])
        standing = Standing.of([e.size for e in real], [e.size for e in null])
        return Finding(
            "input", seeds, surrogates, recurs(seeds, len(real)), loadings, standing=standing
        )

    def to_dict(self) -> dict[str, Any]:
        def outline(one: Portrait) -> dict[str, Any]:
            figures = {"fate": one.fate, "is_linear": one.is_linear, "nonlinear_gain": one.gain}
            return figures | {"error": one.error, "equations": one.equations}

        equations = [
            {"variables": e.system.names, "equations": e.equations, "trust": e.trust}
            for e in self.explanations
        ]
        return plain(
            {
                "name": self.name,
                "verdict": self.verdict,
                **fit_entries(self.data_fit),
                "nonlinearity": self.nonlinearity,
                "attractors": self.attractors,
                "modes": self.modes,
                "inputs": self.inputs,
                "seeds": list(map(outline, self.seeds)),
                "surrogates": list(map(outline, self.surrogates)),
                "trainings": [one.to_dict() for one in self.trainings],
                "explanations": equations,
            }
        )


def loadings_by(regions: Sequence[str], patterns: list[np.ndarray]) -> dict[str, Spread]:
    return dict(zip(regions, map(Spread.of, np.transpose(patterns)), strict=True))
