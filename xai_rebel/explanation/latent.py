"""The misfit of equations to a network's runs, with the coordinates fitted alongside."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from xai_rebel.core import rollout
from xai_rebel.core.arrays import Array, device_of, on_host, sent_to
from xai_rebel.core.kernels import Limits
from xai_rebel.core.library import Library
from xai_rebel.core.system import Kind
from xai_rebel.core.terms import Offer
from xai_rebel.explanation import screening
from xai_rebel.explanation.answers import Answers
from xai_rebel.explanation.courses import Course, Sampled
from xai_rebel.explanation.fate import Fate
from xai_rebel.explanation.frames import normal_equations, without_the_frame
from xai_rebel.explanation.lasting import LinearPart, size_misses, size_slopes
from xai_rebel.explanation.modes import Projected, Subspace
from xai_rebel.explanation.readout import Readout, Solved
from xai_rebel.fitting.objective import Linearisation, Objective, compiled, term_values
from xai_rebel.fitting.population import Candidates
from xai_rebel.fitting.samples import Samples
from xai_rebel.fitting.settings import Settings
from xai_rebel.fitting.starts.guesses import Guesses, highest
from xai_rebel.fitting.starts.regression import WeakForm

# A run has diverged at this many times the spread, beyond ten times its start. A flow may take
# this many solver steps per sample.
ESCAPE, STEP_BUDGET = 100.0, 10.0


@dataclass(frozen=True, eq=False)
class Latent(Objective):
    """The share of the variance that encoded, simulated and decoded runs miss.

    The nuisance is the frame. `groups` holds the long runs and then the restarts, which count by
    their `shares`. With a `horizon`, only so many steps of each run count. With a `readout`, the
    loss is that of the outputs, and the state's error has only a small share in it.
    """

    offer: Offer
    kind: Kind
    dt: float
    subspace: Subspace
    groups: tuple[Projected, ...]
    shares: tuple[float, ...]
    fate: Fate
    has_free_frame: bool
    settings: Settings
    readout: Readout | None = None
    horizon: int | None = None
    # A penalty on the weights could be lowered without end by rescaling the coordinates.
    keeps_scale: bool = False

    @cached_property
    def library(self) -> Library:  # type: ignore[override]
        return self.offer.library

    @property
    def first_damping(self) -> float:
        return self.settings.network.first_damping

    @property
    def nuisance_count(self) -> int:
        return self.subspace.plain_frame().size

    @cached_property
    def sampled(self) -> Sampled:
        rank, settings = self.subspace.rank, self.settings.network
        return Sampled.of(
            self.groups, self.shares, rank, self.horizon, self.dt, settings, self._state_share
        )

    @property
    def _state_share(self) -> float:
        return 1.0 if self.readout is None else self.settings.output.state_share

    @property
    def _lost(self) -> float:
        """An output is not held to the modes that the equations leave out."""
        return self.sampled.lost if self.readout is None else 0.0

    @property
    def _encoder_ridge(self) -> float:
        return self._state_share * self.settings.network.encoder_ridge

    @cached_property
    def spread(self) -> float:
        kept = self.groups[0].coefficients[..., : self.subspace.rank]
        return max(float(kept.var((0, 1)).sum()) ** 0.5, 1e-300)

    def work(self, columns: np.ndarray) -> np.ndarray:
        # Matrix products take about a hundredth of the time per multiplication.
        rank, width = self.subspace.rank, 1 + self.subspace.rank + columns
        rolled = len(self.sampled.course.inputs) * (rank * width / 8 + 20)
        measures = self.sampled.targets.size + self.sampled.outputs.size
        products = measures * width * (1 + (width + 2 * rank) / 100)
        return rolled + products + self.nuisance_count**3 / 200 + 50_000

    def launch_size(self, columns: int) -> tuple[int, int]:
        return rollout.launch_size(self.sampled.course.spans, self.subspace.rank, columns)

    def losses(self, candidates: Candidates) -> np.ndarray:
        frames = self.subspace.frames(candidates.nuisance)
        states = self._run(candidates, self.sampled.course, "none")[..., 0]
        squares, answers = self._squares(frames, states), self._answers
        misfit = answers.judge(answers.terms(states), squares).loss if answers else squares.sum(1)
        ridge = self._encoder_ridge * (frames[:, self.subspace.rank + 1 :] ** 2).sum((1, 2))
        return misfit + ridge + (self._lasting_misses(candidates) ** 2).sum(1) + self._lost

    def linearise(self, candidates: Candidates, damping: np.ndarray) -> Linearisation:
        subspace, sampled = self.subspace, self.sampled
        frames, starts = subspace.frames(candidates.nuisance), sampled.course.starts
        encoded = subspace.encode(frames, starts)
        discarded = np.tile(starts[:, subspace.rank : subspace.width], (len(frames), 1, 1))
        levers = np.concatenate([-encoded, -np.ones_like(encoded[..., :1]), discarded], 2)
        runs = self._run(candidates, sampled.course, "all")
        problem = runs, frames, subspace.inverse_readouts(frames), levers[:, sampled.owners]
        if answers := self._answers:
            terms = answers.terms(runs[..., 0], has_slopes=True)
            judged = answers.judge(terms, self._squares(frames, on_host(runs[..., 0])))
            rows, roots = answers.rows(terms, runs, judged), sampled.roots * judged.roots
            normal = normal_equations(sampled.targets, roots, *problem, rows)
            normal.own[:, 0, 0] = sent_to(device_of(runs), judged.loss)
        else:
            normal = normal_equations(sampled.targets, sampled.roots[None], *problem)
        frame_damping = damping + self.settings.network.frame_damping
        local = without_the_frame(
            normal,
            frames,
            self._encoder_ridge,
            frame_damping if self.has_free_frame else None,
            self.keeps_scale,
        )
        lasting = self._lasting_gram(candidates, local.gram.shape[1])
        lasting[:, 0, 0] += self._lost
        return Linearisation(local.loss + lasting[:, 0, 0], local.gram + lasting, local.response)

    def distances(self, candidates: Candidates) -> np.ndarray:
        fate, distances = self.fate, np.zeros(len(candidates))
        if fate.lasting is not None and fate.attractor is not None:
            clouds = self._decoded(candidates, fate.lasting)
            if fate.is_at_rest:
                clouds -= clouds.mean(1, keepdims=True)
            discarded = fate.attractor.states.shape[1] - self.subspace.rank
            distances = fate.attractor.distances(np.pad(clouds, ((0, 0), (0, 0), (0, discarded))))
        for course in fate.bounded:
            is_finite = np.isfinite(self._decoded(candidates, course)).all((1, 2))
            distances[~is_finite] = self.settings.rebel.largest_distance
        return fate.weight * distances

    def errors_per_run(
        self, candidates: Candidates, groups: Sequence[Projected]
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """For each group of other runs, the target's 1 − R² as `(candidate, run)`.

        Errors are cut at `worst_run`. Also gives the price of each candidate's output equation.
        """
        solved = self._output_equations(candidates, self._answers) if self._answers else None
        errors = [self._errors(candidates, runs, solved) for runs in groups]
        prices = solved.price if solved else np.zeros(len(candidates))
        return [np.fmin(own, self.settings.network.worst_run) for own in errors], prices

    def promising(self, model: Candidates, count: int) -> np.ndarray:
        weights = self.library.weights(model.support)
        if weights.size <= count:
            return np.ones_like(weights)
        traces = [self._trace(model, *pair) for pair in zip(self.groups, self.shares, strict=True)]
        is_affine = self.offer.simple & (self.offer.complexity <= 1)
        gains = screening.gains(traces, is_affine, self.settings.network.probes)
        return highest(np.where(weights, -1.0, gains), count)

    def guesses(self, frame: np.ndarray) -> Guesses:
        """Regressions of single steps of the restarts, in this frame."""
        group = self.groups[-1]
        count, steps, width = group.inputs.shape
        values = self.subspace.encode(frame, group.coefficients.reshape(count * steps, -1))
        samples = Samples(
            self.kind,
            values,
            np.tile(self.dt * np.arange(float(steps)), count),
            group.inputs.reshape(count * steps, width),
            steps * np.arange(count + 1),
            values.std(0) + 1e-12,
            np.arange(len(values)),
            self.settings,
        )
        forms = [WeakForm(samples, values, 1)]
        return Guesses.of(self.offer, forms, self.settings, self.library.blank())

    def warm_ups(self) -> Sequence[Latent]:
        return self._warm_ups

    def adopt(self, candidates: Candidates, source: Objective | None) -> Candidates:
        """With the least leak that keeps each finite, since short runs cannot see slow growth."""
        adopted, library = candidates, self.library
        decay = self._linear_part.is_variable.T / (self.dt if self.kind == "flow" else 1.0)
        for leak in self.settings.network.leaks if self.horizon is None else ():
            runs = self._decoded(adopted, self.sampled.course)
            diverged = np.flatnonzero(~np.isfinite(runs).all((1, 2)))
            if not len(diverged):
                break
            leaky = candidates[diverged]
            library.weights(leaky.parameters)[:] -= leak * decay
            library.weights(leaky.support)[:] |= decay > 0
            adopted = adopted.updated(diverged, leaky)
        return adopted

    @cached_property
    def _linear_part(self) -> LinearPart:
        return LinearPart(self.library, self.kind, self.dt, self.settings.network)

    @cached_property
    def _warm_ups(self) -> list[Latent]:
        steps = self.groups[0].inputs.shape[1]
        return [replace(self, horizon=h) for h in self.settings.network.horizons if h < steps]

    def _run(
        self, candidates: Candidates, course: Course, derivatives: rollout.Derivatives
    ) -> Array:
        """`(candidate, row, coordinate, column)`. Sensitivities stay on their device."""
        starts = self.subspace.encode(self.subspace.frames(candidates.nuisance), course.starts)
        return self._roll_out(candidates, starts, course.spans, course, derivatives)

    def _roll_out(
        self,
        candidates: Candidates,
        starts: np.ndarray,
        spans: np.ndarray,
        course: Course,
        derivatives: rollout.Derivatives,
    ) -> Array:
        rank, tolerance = self.subspace.rank, self.settings.network.tolerance
        frames = self.subspace.frames(candidates.nuisance)
        scale = self.spread / np.linalg.norm(frames[:, :rank], axis=2).clip(1e-300)
        runs = rollout.roll_out(
            *compiled(self.library, candidates),
            starts.reshape(-1, rank),
            np.tile(spans, (len(candidates), 1)),
            course.times,
            course.inputs,
            rollout.scheme_for(self.kind, tolerance),
            Limits(tolerance * scale, ESCAPE * scale + 10 * np.abs(starts).max(1), STEP_BUDGET),
            derivatives,
            fetch=derivatives != "all",
            recorded=course.recorded,
        )
        return runs.reshape(len(candidates), -1, *runs.shape[1:])

    def _decoded(self, candidates: Candidates, course: Course) -> np.ndarray:
        """The recorded states as coefficients of the kept modes, `(candidate, row, mode)`."""
        states = self._run(candidates, course, "none")[..., 0]
        return self.subspace.decode(self.subspace.frames(candidates.nuisance), states)

    @cached_property
    def _answers(self) -> Answers | None:
        if self.readout is None:
            return None
        return Answers(self.readout, self.sampled, self.settings.output.outlier)

    def _squares(self, frames: np.ndarray, states: np.ndarray) -> np.ndarray:
        """`(candidate, segment)`: the weighted squared misses of the kept modes."""
        targets, decoded = self.sampled.targets, self.subspace.decode(frames, states)
        misses = (targets - decoded.reshape(-1, *targets.shape)) * self.sampled.roots
        return np.einsum("cstm,cstm->cs", misses, misses)

    def _errors(self, candidates: Candidates, runs: Projected, solved: Solved | None) -> np.ndarray:
        rank, steps = self.subspace.rank, runs.inputs.shape[1]
        course = Course.of(runs.coefficients[:, 0], runs.inputs, np.arange(steps), self.dt)
        if solved is None or self.readout is None or runs.outputs is None:
            kept, discarded = np.split(runs.coefficients, [rank], 2)
            misses = kept - self._decoded(candidates, course).reshape(-1, *kept.shape)
            squares = (misses**2).sum(3) + (discarded**2).sum(2) + runs.outside
            return squares.mean(2) / runs.variance
        states = self._run(candidates, course, "none")[..., 0]
        outputs = self.readout.terms(states, np.roll(course.inputs, 1, 0))[..., 0] @ solved.weights
        misses = runs.outputs - outputs.reshape(-1, *runs.outputs.shape)
        return (misses[:, :, 1:] ** 2).sum(3).mean(2) / runs.output_variance

    def _output_equations(self, candidates: Candidates, answers: Answers) -> Solved:
        states = self._run(candidates, self.sampled.course, "none")[..., 0]
        squares = self._squares(self.subspace.frames(candidates.nuisance), states)
        return answers.judge(answers.terms(states), squares).solved

    def _trace(self, model: Candidates, group: Projected, share: float) -> screening.Trace:
        rank, (count, steps, _) = self.subspace.rank, group.inputs.shape
        course = Course.of(group.coefficients[:, 0], group.inputs, np.arange(steps), self.dt)
        states, frame = (
            self._run(model[None], course, "none")[0, ..., 0],
            self.subspace.frames(model.nuisance),
        )
        root = (share / (count * steps)) ** 0.5
        state_root = root * (self._state_share / group.variance) ** 0.5
        decoded = self.subspace.decode(frame, states).reshape(count, steps, rank)
        residuals = state_root * (group.coefficients[..., :rank] - decoded)
        slopes = state_root * frame[:rank]
        if self.readout is not None and group.outputs is not None:
            drives, root = np.roll(course.inputs, 1, 0), root / group.output_variance**0.5
            terms = self.readout.terms(states[None], drives, has_slopes=True)[0]
            truth = group.outputs.reshape(len(states), -1)
            weights = self.readout.solve(terms[None, ..., 0], truth).weights[0]
            outputs = (terms.swapaxes(1, 2) @ weights).reshape(count, steps, 1 + rank, -1)
            residuals = np.concatenate([residuals, root * (group.outputs - outputs[:, :, 0])], 2)
            slopes = np.broadcast_to(slopes, (count, steps, rank, rank))
            slopes = np.concatenate([slopes, root * outputs[:, :, 1:]], 3)
        # A run of two samples from every state but the last gives the Jacobian of one step.
        rows = np.flatnonzero(np.arange(len(states)) % steps < steps - 1)
        stepped = self._roll_out(
            model[None], states[None, rows], rollout.spans_of(rows, 2), course, "start"
        )
        points = states[rows], course.times[rows], course.inputs[rows]
        every = np.ones(len(self.library.terms), bool)
        return screening.Trace(
            residuals,
            slopes,
            stepped[0, 1::2, :, 1:].reshape(count, steps - 1, rank, rank),
            term_values(self.library, model.parameters, every, *points).reshape(
                count, steps - 1, -1
            ),
        )

    def _lasting_misses(self, candidates: Candidates) -> np.ndarray:
        """`(candidate, residual)`: for the size of each settling run, and then for growth."""
        fate = self.fate
        if fate.settling is None or fate.sizes is None or self.horizon:
            return np.zeros((len(candidates), 0))
        late = self._decoded(candidates, fate.settling) / self.spread
        late = late.reshape(len(late), len(fate.sizes), -1, self.subspace.rank)
        sizes = size_misses(late, fate.sizes / self.spread, self.settings.network)
        return np.hstack([sizes, self._linear_part.misses(candidates)])

    def _lasting_gram(self, candidates: Candidates, width: int) -> np.ndarray:
        """Those residuals' share of the Gram matrix. They are taken not to depend on the frame."""
        settings, misses = self.settings.network, self._lasting_misses(candidates)
        table = np.zeros((*misses.shape, width))
        table[..., 0] = misses
        members = np.flatnonzero((misses[:, :-1] ** 2).sum(1) > settings.negligible_size_loss)
        if self.fate.settling is not None and len(members):
            runs = on_host(self._run(candidates[members], self.fate.settling, "all"))
            readouts = self.subspace.frames(candidates.nuisance[members])[:, : self.subspace.rank]
            late = readouts.swapaxes(1, 2)[:, None] @ runs / self.spread
            shape = len(members), misses.shape[1] - 1, -1, *runs.shape[2:]
            slopes = size_slopes(late.reshape(shape), settings)
            table[members, :-1, 1 : 1 + slopes.shape[2]] = slopes
        if len(members := np.flatnonzero(misses[:, -1:].any(1))):
            slopes = self._linear_part.slopes(candidates[members])
            table[members, -1:, 1 : 1 + slopes.shape[2]] = slopes
        table[misses == 0] = 0.0
        return table.swapaxes(1, 2) @ table
