"""How far an explanation can be trusted, and the sentences that say where."""

from dataclasses import dataclass

import numpy as np

from xai_rebel.analysis.comparison import Agreement
from xai_rebel.analysis.stability import Stability
from xai_rebel.core.front import FAITHFUL, ROUGH, TrustLevel
from xai_rebel.core.names import listed
from xai_rebel.explanation.fidelity import Fidelity

# Trust also needs each output's error below the first figure, the second share of the choices, and
# a score that falls short of the network's by at most the third share of it.
WORST_OUTPUT, CHOICES, SCORE_SHORTFALL = 0.25, 0.9, 0.05
# More of the starts than this must diverge before it is mentioned.
DIVERGING = 0.02
OPENINGS = {
    "trusted": "These equations can be trusted {}",
    "sketch": "Take these equations as a sketch only, {}",
    "untrusted": "Do not trust these equations, even {}",
}
PLACES = {
    "runs": "near the network's runs",
    "trials": "on trials like the given ones",
    "starts": "from states like the given or inferred ones",
}


@dataclass(frozen=True)
class Verdict:
    """`fates` and stability `reports` are the network's and then the equations'."""

    fidelity: Fidelity
    fates: tuple[str, str]
    reports: tuple[Stability, Stability, Agreement] | None
    lacks_inputs: bool

    @property
    def level(self) -> TrustLevel:
        if not self._error <= ROUGH:
            return "untrusted"
        # Trust on trials ends where they do. The sentence still says what happens later.
        has_other_fate = self.fates[0] != self.fates[1] and self.fidelity.where != "trials"
        is_flawed = self._flaws() or has_other_fate
        return "sketch" if is_flawed or self._error > FAITHFUL else "trusted"

    def __str__(self) -> str:
        opening = OPENINGS[self.level].format(PLACES[self.fidelity.where])
        misses = self._flaws() + self._missed_in_the_long_run()
        ending = f"but {listed(misses)}" if misses else "and share its long-run fate"
        idle = "No inputs were given, so only the network without input is explained. "
        return f"{idle * self.lacks_inputs}{opening}: they reproduce {self._finding()}, {ending}."

    @property
    def _error(self) -> float:
        return float(np.max([self.fidelity.error, self.fidelity.long_run_error]))

    def _finding(self) -> str:
        fidelity = self.fidelity
        steps = fidelity.steps if self._error == fidelity.error else fidelity.long_run_steps
        if fidelity.target == "output":
            steps -= 1  # the start has no output
            finding = f"{_share(self._error)} of the variance of the network's outputs"
        else:
            finding = f"{_share(self._error)} of the network's variance"
            if not (fidelity.output_error or 0.0) <= max(self._error, FAITHFUL):
                finding += f" ({_share(fidelity.output_error)} of its output's)"
        finding += f" on runs of {steps} steps"
        if fidelity.choices is not None and fidelity.choices >= CHOICES:
            finding += f" and {int(100 * fidelity.choices)}% of its choices"
        return finding

    def _flaws(self) -> list[str]:
        """What rules out trust."""
        fidelity, flaws = self.fidelity, []
        if fidelity.diverged_share:
            flaws.append(
                f"blow up on {np.ceil(100 * fidelity.diverged_share):.0f}% of the test runs"
            )
        errors = fidelity.error_by_output
        worst = max(errors, key=lambda name: np.nan_to_num(errors[name], nan=np.inf), default="")
        if errors and not errors[worst] <= max(WORST_OUTPUT, self._error * (len(errors) == 1)):
            flaws.append(f"reproduce only {_share(errors[worst])} of the output {worst}")
        elif fidelity.target == "state" and not (fidelity.output_error or 0.0) <= ROUGH:
            flaws.append("miss much of its output")
        if fidelity.choices is not None and fidelity.choices < CHOICES:
            flaws.append(f"make only {int(100 * fidelity.choices)}% of its choices")
        if fidelity.scores is not None:
            theirs, ours = fidelity.scores
            if not ours >= theirs - SCORE_SHORTFALL * abs(theirs):
                flaws.append(f"score {ours:.3g} where it scores {theirs:.3g}")
        return flaws

    def _missed_in_the_long_run(self) -> list[str]:
        misses = []
        if self.fates[0] != self.fates[1]:
            misses.append("are not shown to share its long-run fate")
        if self.reports is None:
            return misses
        network, equations, agreement = self.reports
        stable = [point.stable for point in network.fixed_points]
        kept = sum(stable[one.network] and one.same_stability for one in agreement.fixed_points)
        if kept < sum(stable) > 1:
            misses.append(
                f"have {f'only {kept}' if kept else 'none'} of its {sum(stable)} stable states"
            )
        elif kept < sum(stable) and not misses:
            misses.append("lack its stable state")
        holds = [any(point.dimension for point in own.fixed_points) for own in (network, equations)]
        if holds == [False, True]:  # a line of fixed points, where the network has only slow ones
            misses.append("keep for ever what it slowly forgets")
        if equations.diverged_share > network.diverged_share + DIVERGING:
            misses.append(f"diverge from {equations.diverged_share:.0%} of the starts tried")
        return misses


def _share(error: float | None) -> str:
    """Rounded down, and never all."""
    return f"{int(100 * np.clip(np.nan_to_num(1 - (error or 0.0)), 0, 0.99))}%"
