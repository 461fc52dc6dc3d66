"""Every tunable number of the search, with its meaning. benchmarks/ablation.py tests the choices.

Losses are shares of the variance. Scores are deviances, of which a term costs about 10. Work is
counted in numbers computed, of which a core does some 200 million a second.
"""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from xai_rebel.core.plain import plain


@dataclass(frozen=True)
class SolverSettings:
    # A loss below this is rounding and the integrator's tolerance, not misfit.
    exact: float = 1e-13
    # Ever shorter and more damped steps that are tried from one linearisation.
    attempts: int = 4
    # λ is multiplied by these after a step that failed, or gave a poor, a fair or a good share of
    # what it promised.
    damping_factors: tuple[float, ...] = (6.0, 2.0, 0.7, 0.2)
    # With more damping than this, no step is left to take.
    most_damping: float = 1e3
    # A fit ends after a step that gave less than this share of the least worthwhile gain.
    stall: float = 0.5
    # The work of one launch on a core, whose arrays should stay in its cache.
    block_work: float = 1.2e6


@dataclass(frozen=True)
class SearchSettings:
    # A rough start is fitted to each easier objective until a step gains less than this share...
    warm_up_gain: float = 0.02
    # ...or for this many steps.
    warm_up_iterations: int = 8
    # The criterion learns from a new model whose loss is below this share of the lowest so far.
    closer: float = 0.97
    # A model's neighbours are tried again once its loss has fallen by this share.
    expand_again: float = 0.1
    # A swap is for a simpler term if it lowers the price by this much...
    simpler_by: float = 1.0
    # ...and is then tried even if its foreseen score is this much worse than the best.
    simpler_slack: float = 16.0
    # A fit has gone astray if it ends with this multiple of its foreseen loss.
    astray: float = 3.0
    # To sketch the front, one linearisation drops up to this share of the terms...
    shrink_stride: float = 0.4
    # ...and this many sizes on the way are fitted.
    shrink_sizes: int = 3


@dataclass(frozen=True)
class Plan:
    """One spell of moves."""

    # The work after which no further round begins.
    budget: float
    # Models within this many terms of the best one have their neighbours tried...
    reach: int = 2
    # ...and so many of them in one round.
    parents: int = 3
    # But not those whose score is worse than the best by more than this.
    margin: float = 25.0
    # The further weights whose effect is foreseen.
    lookahead: int = 200
    # How many moves of each kind are fitted for one parent.
    drops: int = 2
    swaps: int = 3
    simpler_swaps: int = 1
    adds: int = 2
    # The share of its terms that the best model may change in one compound move.
    stride: float = 0.25
    # A move is fitted if its foreseen score is at most this much worse than the best of its size.
    slack: float = 4.0
    # Levenberg-Marquardt steps for each move.
    iterations: int = 12


@dataclass(frozen=True)
class Shrinkage:
    """One gradual pruning."""

    # The penalty's λ at each stage, and the Levenberg-Marquardt steps of a stage...
    strengths: tuple[float, ...] = (3e-5, 1e-4, 2e-4, 4e-4, 8e-4)
    iterations: int = 4
    # ...unless one gains less than this share of the loss.
    gain: float = 0.005
    # A weight has faded when it moves the runs by less than this share of their variance.
    negligible: float = 1e-4


@dataclass(frozen=True)
class Rounds:
    """The extent of one search over thresholds."""

    # Rounds, of which BoTorch guides all but the first. With none, only the moves remain.
    count: int
    # Proposals in a round, and Levenberg-Marquardt steps for each.
    batch: int
    iterations: int
    # A round opens at most this many families, from among the `shortlist` most promising points.
    new_families: int = 2
    shortlist: int = 64


@dataclass(frozen=True)
class RebelSettings:
    optimiser: Literal["bayes", "random"] = "bayes"
    # How clouds of states are compared. With "none", only a blow-up counts.
    transport: Literal["sinkhorn", "exact", "none"] = "sinkhorn"
    # The weight of the error along time: the range of the proposals, and that of the final score.
    alpha_range: tuple[float, float] = (0.1, 0.9)
    alpha: float = 0.8
    # Thresholds run from a term's price divided by this to its price times this.
    threshold_range: float = 6.0
    # Points from which a round picks. Half vary the best `leaders` in about `varied_coordinates`.
    pool: int = 512
    leaders: int = 4
    varied_coordinates: float = 1.5
    # The surrogate's length scales in the unit cube, its noise, and the points that it remembers.
    threshold_scale: float = 0.3
    published_threshold_scale: float = 0.08
    family_scale: float = 0.4
    alpha_scale: float = 2.0
    surrogate_noise: float = 0.2
    most_observations: int = 400
    # Points of each cloud.
    cloud_points: int = 48
    # The distance that costs nothing: that of a cycle whose size is off by half.
    distance_slack: float = 0.25
    # The distance of a model that blows up. One that stands still where the truth moves has 1.
    largest_distance: float = 4.0
    # Motion below this share of the system's spread counts as rest.
    still: float = 1e-3


@dataclass(frozen=True)
class DataSettings:
    """How a series is read before there is a model."""

    # The order of the differences that measure white noise.
    noise_order: int = 6
    # Noise below the first share of a variable's spread is not smoothed, and below the second it
    # needs no wide windows. Above the third, neighbouring samples say nothing of each other.
    noise_to_smooth: float = 1e-6
    noise_to_average: float = 1e-3
    noise_of_rough: float = 0.6
    # An outlier lies this many deviations from what the other samples predict. The deviation is a
    # robust one, and the larger of the whole series' and that of so many neighbours.
    outlier_deviations: float = 5.0
    outlier_neighbourhood: int = 51
    # It is off by at least the first share of the spread. At most the second share are suspects.
    least_outlier: float = 1e-4
    most_outliers: float = 0.1
    # Outliers that lie close together are found one after another, in so many rounds.
    outlier_rounds: int = 8
    # An input may be smooth if it changes, other than by a step, in this share of the intervals.
    gradual_share: float = 0.1
    # The longest trial has at least this many windows.
    fewest_windows: int = 16
    # A range widens if it grows by this many standard deviations.
    widening: float = 0.1
    # A run has diverged when it is this many standard deviations beyond the data.
    escape: float = 100.0
    # Solver steps that a candidate may take per sample, on coarse data and on resolved data.
    step_budgets: tuple[float, float] = (60.0, 12.0)
    # Rows of the weak form.
    regression_rows: int = 1500
    # A shape constant is looked for on a grid. If its terms leave less than this share of the
    # misfit there, so many of Brent's steps follow, down to this relative precision.
    shape_grid: int = 12
    shape_share: float = 0.5
    shape_steps: int = 14
    shape_precision: float = 1e-4
    # It is also tuned without the quadratic terms if, on the grid, it leaves less than this
    # multiple of their misfit.
    shape_promise: float = 10.0
    # Best subsets: the most terms in an equation, and the beam for small and for large libraries,
    # which have this many weights or more.
    largest_equation: int = 12
    beams: tuple[int, int] = (24, 4)
    large_library: int = 1000
    # Weak-form residuals are correlated to an unknown degree, so several counts are tried.
    independent_rows: tuple[float, ...] = (8.0, 25.0, 100.0)
    # Shortlists rank terms by ln(gain + this) − complexity, so that simple terms always get a try.
    least_gain: float = 0.02
    # The loss that is expected of a start from regression.
    first_loss: float = 1e-3


@dataclass(frozen=True)
class SeriesSettings:
    # The share of each trial that is held out. Shorter trials than this are held out whole.
    held_out: float = 0.2
    shortest_split: int = 8
    # The search sees this many samples, in pieces of this length, and this many in a window.
    most_searched: int = 2400
    piece: int = 400
    samples_per_window: int = 8
    # Stiffnesses of the joints between windows, from the softest.
    loose: float = 0.3
    firm: float = 3.0
    stiff: float = 15.0
    rigid: float = 100.0
    first_damping: float = 1e-7
    # The integrator's tolerance is this share of the expected misfit, within these bounds.
    tolerance_share: float = 0.003
    tolerances: tuple[float, float] = (1e-10, 5e-4)
    final_tolerance: float = 1e-7
    # Under noise, huge terms that cancel fit as well as the true ones. So a weak prior allows a
    # term this many times the size of its whole equation.
    plausible: float = 20.0
    # Before any fit, misfit of this many standard deviations is expected, and this share of noise.
    first_misfit: float = 0.01
    first_misfit_of_noise: float = 0.03
    # Where coarse data seem noisier than this, their roughness is taken for signal.
    coarse_noise: float = 0.05
    # Residuals whose neighbours correlate less than this are noise.
    white: float = 0.4
    # A trial's first sample counts at most this many times more than the others.
    strongest_anchor: float = 300.0
    # The deviance that noise must gain by growing with the signal.
    significant: float = 12.0
    # A loss below this may be the error of whatever solver made the data, and is worth only so
    # many observations. Smooth misfit is worth at least so many for each variable.
    solver_error: float = 1e-8
    samples_below_solver_error: float = 3.0
    fewest_per_variable: int = 12
    # Where no model fits down to the noise, misfit below this share of the variance buys no terms.
    tolerated: float = 1e-3
    # Residuals hold misfit if their autocorrelations up to so many lags would arise by chance this
    # rarely, and if their squares add up to this much.
    lags: int = 10
    false_alarm: float = 1e-4
    least_memory: float = 0.08
    # Fewer samples than this are searched even if they show no such correlation.
    fewest_for_white: int = 100
    # Process noise must gain this much deviance, beyond the BIC's price for its levels.
    process_price: float = 2.0
    # Newton steps for the noise levels: how many, the largest factor of one, and the least gain in
    # deviance. A variance stays above this share of the data's.
    noise_iterations: int = 12
    noise_stride: float = 10.0
    noise_resolution: float = 0.1
    # In a long record, the least gain is this much for each number.
    noise_resolution_each: float = 3e-5
    least_variance: float = 1e-12
    # Where both kinds compete, a level is reported if its relative error is below this.
    clear_level: float = 0.6
    # In the search for outliers, a miss counts as at least this many standard deviations.
    least_surprise: float = 0.3
    # The search starts again if outliers that it saw hold this share of the squared surprises.
    spoiling_share: float = 0.25
    # The noise is weighed for the best model and for this many smaller ones...
    smaller_rivals: int = 3
    # ...and the filter's gains follow the best model at most this often.
    filter_rounds: int = 3
    # An input that looks smooth is held if that gains this much deviance.
    holding_price: float = 4.0
    # Hidden variables are tried for at most so many measured ones, if cubic terms in these leave
    # this share of some variable's rate unexplained.
    most_measured: int = 4
    unexplained_rate: float = 0.15
    # They must gain this much deviance and, if misfit remains, leave this share of the error. Below
    # the third figure an error does not count, and they must give shorter equations.
    hidden_price: float = 10.0
    hidden_error_share: float = 0.25
    negligible_error: float = 1e-4
    # The weight of the residual that holds the definition of a hidden variable in place.
    pinning: float = 100.0
    # Prices beyond the extended BIC's: per squared degree, for a term other than a monomial, and
    # for a fitted constant.
    complexity_price: float = 0.25
    exotic_price: float = 6.0
    shape_price: float = 3.0
    # A firm term is still needed when up to so many monomials of this degree stand in for it. Each
    # but the first costs this much deviance. They come from at most so many weights.
    stand_ins: int = 4
    stand_in_degree: int = 3
    stand_in_price: float = 1.0
    stand_in_weights: int = 240
    # A fit has converged when a step would gain less score than this.
    negligible_score: float = 0.05
    # Levenberg-Marquardt steps for a start, and for a model that moves to other data or weights.
    first_iterations: int = 12
    carry_iterations: int = 10
    # The same for the models below the best one, which only sketch the front.
    sketch_iterations: int = 4
    # A dense model is a parent for thresholds only while it is cheap to simulate.
    most_dense_weights: int = 64
    # An exact fit with no more terms than this in any equation ends the first stage.
    plainly_sparse: int = 3
    # The lookahead is cut so that its sensitivities hold at most this many numbers.
    lookahead_numbers: float = 8e6
    rounds: Rounds = Rounds(count=2, batch=6, iterations=6)
    # The moves in windows, free runs, stiffer windows and filters, and on all the data. Budgets are
    # for each tier of the library and grow with the number of variables beyond three.
    in_windows: Plan = Plan(budget=1.5e7, reach=1, lookahead=120)
    in_free_runs: Plan = Plan(budget=1.5e7, reach=1, lookahead=120)
    in_stiff_windows: Plan = Plan(budget=5e6, reach=1, lookahead=120)
    in_filters: Plan = Plan(budget=1.5e7, reach=1, lookahead=120)
    on_all_data: Plan = Plan(budget=1e7, reach=0, lookahead=120)
    # A tier lags far behind if its best model has this multiple of the best one's loss.
    lagging_tier: float = 3.0
    # No free run is tried if misfit adds this share of the variance within a horizon, and a trial
    # has so many windows.
    hopeless_misfit: float = 0.2
    hopeless_windows: int = 50
    # Every model that the result offers is measured on all the data. Together they may take this
    # many numbers, but there is always room for so many models.
    front_numbers: float = 3e5
    fewest_on_front: int = 6
    # The best so many models of the front move on to the next stage.
    carried: int = 2
    # A free run is sound if its start's error grows less than this, and if its loss is within
    # this multiple of the windows'. Smooth misfit may add between the first two shares of the
    # variance, and within them the third figure times the windows' loss.
    most_amplification: float = 100.0
    free_run_loss: float = 2.0
    free_run_misfit: tuple[float, float, float] = (0.05, 0.1, 1e3)
    # The models that the final choice weighs, and the score that one forfeits by blowing up, by
    # missing the data's attractor, or by needing a more exact start than the data give.
    finalists: int = 8
    simple_finalists: int = 3
    forfeit: float = 15.0
    # The best score loses to a model whose runs leave less than this share of its error, less this
    # margin. If it blows up, it loses to a bounded model whose error is at most this much larger.
    outrun: tuple[float, float] = (0.5, 0.02)
    bounded_margin: float = 0.1
    # Boundedness is tested over this many times the first trial, and this many steps at the most.
    far_past: int = 20
    longest_run: int = 20_000
    # Unless the fit was a free run, a measured run restarts from the data after this many windows,
    # or once process noise has added this share of the variance.
    windows_per_horizon: int = 10
    horizon_noise: float = 0.05
    # One step ahead, a model of coarse data must leave less than this unexplained.
    no_skill: float = 0.9


@dataclass(frozen=True)
class NetworkSettings:
    # Runs from nudged starts: their length, and how many are fitted, kept in reserve as
    # counterexamples, and used to choose. Starts move by up to this many standard deviations.
    restart_steps: int = 100
    training_runs: int = 32
    reserve_runs: int = 96
    validation_runs: int = 48
    nudge: float = 0.2
    # The share of those starts that follow the speed, since a brief transient holds much variance.
    by_speed: float = 0.3
    # One in this many lies on the attractor.
    late_every: int = 5
    # Inputs that correlate more than this are shuffled apart.
    correlated: float = 0.5
    # Steps of all long runs together, and their share of the loss.
    long_samples: int = 2400
    long_share: float = 0.75
    # Without inputs, this many long runs validate, from starts nudged by up to this much.
    validation_long_runs: int = 9
    validation_nudge: float = 0.02
    # Under chaos, runs last this many Lyapunov times, and at least this many steps.
    lyapunov_times: float = 0.8
    fewest_chaotic_steps: int = 16
    # Steps after which a transient is over, and after which a nudge should be forgotten.
    settling_steps: int = 1500
    forgetting_steps: int = 300
    # Pairs of runs that test forgetting, and the share of their gap that may remain.
    twins: int = 8
    forgotten: float = 1e-3
    # Steps of the runs on which a model must stay bounded: one long, and many from reserve starts.
    far_steps: int = 20_000
    reserve_steps: int = 40
    # Steps of the runs to reproduce, from the network's own start and from each of many starts.
    steps: int = 400
    forecast_steps: int = 25
    # Starts are many from the first number on. At most the second are used. The third are fitted
    # again after a nudge of up to so many of their own standard deviations.
    many_starts: int = 20
    most_starts: int = 480
    nudged_starts: int = 64
    start_nudge: float = 0.25
    # Numbers of modes: the usual largest, and further ones that only the encoder sees. The
    # smallest holds this share of the variance; no mode with less than `least_energy` is kept.
    usual_modes: int = 10
    encoder_modes: int = 6
    least_variance: float = 0.88
    least_energy: float = 1e-5
    first_ranks: int = 3
    small_rank: int = 2
    # Another number of modes is tried if it could win with this share of the best equations' error.
    optimism: float = 0.25
    # Thresholds are tried at a number of modes whose score is within this of the best.
    contending: float = 50.0
    # The loss is summed over about this many numbers, in segments of this many samples. Strata of
    # time grow with this power of their index, since transients come first.
    sampled_numbers: int = 9000
    segment: int = 12
    least_segment: int = 6
    strata_power: float = 1.5
    # The fewest steps that a sample stands for, on average.
    least_stratum: float = 2.0
    first_damping: float = 3e-3
    # Rescaling a coordinate changes no run, so only damping keeps such steps finite.
    frame_damping: float = 2e-3
    encoder_ridge: float = 2e-4
    tolerance: float = 1e-4
    # Lasting motion may differ in size by this share at no cost. Beyond, it has this weight.
    size_slack: float = 0.1
    size_weight: float = 0.5
    # Below this loss, its gradient is not worth the long runs that it takes.
    negligible_size_loss: float = 1e-4
    # A run from inside the motion counts too, if it ends within this share of the first one's size.
    same_size: float = 0.3
    # Where nothing else in a model could stop a linear mode, it must decay by this much per step.
    # A shortfall has this weight.
    least_decay: float = 2e-5
    growth_weight: float = 3000.0
    # The loss added for blowing up after the fitted steps, and the sensitivity of the size to the
    # start beyond which its gradient is chaos and not information.
    blow_up_loss: float = 0.2
    smooth_size: float = 3.0
    # Rough starts are fitted to runs of these lengths first: over long ones, a wrong frequency
    # looks no better than rest. They then get the least of these leaks that keeps them finite.
    horizons: tuple[int, ...] = (6, 24, 80)
    leaks: tuple[float, ...] = (0.01, 0.03, 0.1)
    first_iterations: int = 12
    regression_iterations: int = 4
    # A pair of modes is written as an oscillator if it turns faster than this share of its decay.
    least_turn: float = 0.3
    # Further starts are tried until one is within this distance of the network's attractor.
    near_attractor: float = 0.3
    # A first guess at how strongly a cycle attracts per step, and the least share of the lasting
    # motion for which a pair of coordinates is given one.
    cycle_pull: float = 0.03
    cycle_share: float = 0.03
    # A relu's argument can be a coordinate if this much of its direction is new, and if it explains
    # this share of what is nonlinear.
    new_direction: float = 0.1
    kink_share: float = 3e-3
    # Polynomial regressions are starts up to this many modes and this many weights.
    most_polynomial_modes: int = 6
    most_weights: int = 90
    # The same for the start whose coordinates are the arguments of the network's relus.
    most_kink_weights: int = 300
    # A term is worth its place if it explains this share of the variance. Its price is `price`,
    # plus these shares for each degree and for not being a monomial.
    term_worth: float = 0.003
    price: float = 10.0
    degree_price: float = 0.05
    exotic_price: float = 0.2
    # And this share for three factors of inputs and coordinates, which can mimic any mechanism.
    mixed_price: float = 0.7
    # A coordinate costs this share of a term.
    coordinate_price: float = 0.5
    # Halving a loss is worth 0.7 terms as well, down to this loss.
    least_loss: float = 2e-3
    # A fit has converged when a step would gain less than this share of its loss.
    gain: float = 0.005
    # Dense starts are pruned. In choosing the one to prune, terms count with this weight.
    price_before_pruning: float = 0.25
    pruning: Plan = Plan(budget=float("inf"), stride=0.3, iterations=2)
    # The further weights that thresholds may bring in.
    parent_lookahead: int = 24
    # Random residuals from which the effect of each weight on offer is estimated.
    probes: int = 8
    rounds: Rounds = Rounds(count=3, batch=4, iterations=4)
    moves: Plan = Plan(
        budget=5e8, reach=1, parents=2, lookahead=48, drops=1, swaps=1, adds=2, iterations=5
    )
    # If the best model's mean error on the reserve exceeds the first figure while the median is
    # below the second, this many of the worst runs join the fit.
    counterexample_errors: tuple[float, float] = (0.04, 0.15)
    counterexamples: int = 12
    refitted_models: int = 2
    counterexample_budget: float = 3e7
    # One wild run, which may be the network's doing, counts for no more than this in the choice.
    worst_run: float = 2.0
    # In the choice, equations whose long run gets another verdict than the network's forfeit
    # this score, or less if its inputs are there to drive it.
    wrong_fate: float = 200.0
    wrong_fate_driven: float = 50.0
    # With chaos or memories, so many of the best models compete beside those of each size.
    finalists: int = 12
    # The chosen terms are chosen again on so many halves of the runs, among so many further
    # weights, at prices up to this factor higher and lower. What recurs may score this much worse.
    resamples: int = 8
    vote_iterations: int = 2
    rival_weights: int = 12
    price_range: float = 1.5
    recurring_bonus: float = 10.0
    # The result offers at most this many models, each below this share of the last's error.
    front_size: int = 9
    front_step: float = 0.95
    # None is more than so many times as large as the chosen one.
    front_reach: float = 3.0


@dataclass(frozen=True)
class OutputSettings:
    """For equations that are fitted to a network's output."""

    # The weight of the balanced coordinates' own error beside the output's.
    state_share: float = 0.1
    # A stretch of a run whose error is above this share of the variance counts less and less.
    outlier: float = 1.0
    # Steps over which a state's effect on later outputs is followed.
    effect_steps: int = 20
    # Steps of all the trials or forecasts that are fitted, and of those to choose and to test by.
    fitted_samples: int = 6000
    # Many outputs are fitted through this many principal components.
    components: int = 12
    # The share of an output's error that is put down to the modes left out.
    lost_to_modes: float = 0.5
    # From many starts, the encoder sees at least this many modes.
    encoder_width: int = 20
    # A term of an output equation is worth its place if it explains this share of that output's
    # variance, or this multiple of it if it is not linear. Beyond a few outputs it needs less.
    readout_worth: float = 0.003
    curve_price: float = 1.5
    few_outputs: int = 3
    most_readout_terms: int = 26
    # The weight of the distance between attractors on trials, which end long before they get there.
    fate_weight: float = 0.01
    # Varied trials are so much slower, or stronger and weaker, and have this share of the loss.
    slower: float = 1.5
    stronger: float = 1.4
    varied_runs: int = 18
    varied_share: float = 0.1
    # As many are pushed halfway through, by this share of how far they have come.
    push: float = 0.5
    pushed_share: float = 0.1
    # An input with more values than this is graded, and can be made stronger.
    most_levels: int = 3
    # The network is asked how inputs combine over so many steps from so many states. Terms are
    # offered for a combination that has this share of all that the inputs do.
    asked_steps: int = 6
    asked_states: int = 48
    asked_trials: int = 10
    least_interaction: float = 0.005
    # Coordinates are added until the error is below the first figure, or one more gains nothing and
    # it is below the second. Above the third, no moves are tried before adding another.
    enough: float = 0.018
    fair: float = 0.035
    hopeless: float = 0.1
    # Levenberg-Marquardt steps for a linear and for a dense start, and the latter's most weights.
    first_iterations: int = 4
    dense_iterations: int = 6
    most_dense_weights: int = 150
    # So many dense fits are shrunk, if their loss is within this factor of the best one's. The
    # models of the last few strengths are then refitted without the penalty.
    shrunk_starts: int = 2
    near_dense: float = 1.5
    shrinkage: Shrinkage = Shrinkage()
    kept_stages: int = 3
    # Terms that cancel each other leave only together, so the best model is shrunk once more.
    last_shrinkage: Shrinkage = Shrinkage((4e-4, 8e-4, 1.6e-3))
    # The same and the last moves are for each number of coordinates within this score of the best.
    contending: float = 60.0
    # Moves for each number of coordinates, and then for the best.
    first_moves: Plan = Plan(
        budget=3e7, reach=0, parents=1, lookahead=48, drops=1, swaps=1, adds=2, iterations=4
    )
    moves: Plan = Plan(
        budget=2e8, reach=1, parents=2, lookahead=48, drops=1, swaps=1, adds=2, iterations=4
    )


@dataclass(frozen=True)
class DriftSettings:
    # Each weight's prior allows its term this many times the typical rate of change, so it barely
    # binds even where terms must cancel, as powers of a variable far from zero do.
    vagueness: float = 1e4
    # A long record's terms are first searched on this many samples.
    searched_samples: int = 750
    # The drift is averaged over the state's spread if, between two samples, the diffusion adds this
    # share of a variable's variance.
    coarse_share: float = 0.01
    # A step that promises less deviance than this is not worth taking.
    resolution: float = 0.04
    moves: Plan = Plan(
        budget=float("inf"), reach=0, drops=1, swaps=2, simpler_swaps=0, adds=1, stride=0.5,
        slack=0.0, iterations=4,
    )  # fmt: skip


@dataclass(frozen=True)
class Settings:
    """The defaults are meant for every problem. Change one with `dataclasses.replace`."""

    solver: SolverSettings = SolverSettings()
    search: SearchSettings = SearchSettings()
    rebel: RebelSettings = RebelSettings()
    data: DataSettings = DataSettings()
    series: SeriesSettings = SeriesSettings()
    network: NetworkSettings = NetworkSettings()
    output: OutputSettings = OutputSettings()
    drift: DriftSettings = DriftSettings()


def departures(settings: Settings) -> dict[str, Any]:
    """What differs from the defaults, by dotted name, for a result to record."""
    defaults = asdict(Settings())
    return {
        f"{part}.{name}": plain(value)
        for part, values in asdict(settings).items()
        for name, value in values.items()
        if value != defaults[part][name]
    }
