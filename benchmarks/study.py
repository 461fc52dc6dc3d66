"""`study` on simulated BOLD from known systems, and the time of one whole study.

python benchmarks/study.py verdicts [draws] [first seed] [--no-hrf]
python benchmarks/study.py time
"""

import sys
import time
from collections import Counter

import numpy as np
import scipy.io
from bold import TR, TRUE_VERDICTS, simulated_bold
from common import data_folder, header, row

import xai_rebel as rebel


def outcome(system, seed):
    """The verdict, whether the true period recurs within 15%, and the CPU seconds."""
    x, period = simulated_bold(system, seed)
    began = time.process_time()
    result = rebel.study(x, TR, hrf="--no-hrf" not in sys.argv, equations=False)
    [subject] = result.subjects
    recurring = [mode.period.median for mode in subject.modes if mode.recurs and mode.period]
    print(system, seed, result.verdict, subject.nonlinearity.seeds, file=sys.stderr, flush=True)
    has_period = any(np.isclose(recurring, period, rtol=0.15))
    return result.verdict, has_period, time.process_time() - began


def verdicts(draws=20, first=100):
    seeds = range(first, first + draws)
    outcomes = [{system: outcome(system, seed) for system in TRUE_VERDICTS} for seed in seeds]
    header("system", "true verdict", "verdicts", "period within 15%", "CPU s each")
    for system, truth in TRUE_VERDICTS.items():
        called, has_period, seconds = zip(*(draw[system] for draw in outcomes), strict=True)
        shown = ", ".join(f"{n} {verdict}" for verdict, n in Counter(called).most_common())
        periods = "" if system == "bistable" else f"{sum(has_period)} of {draws}"
        row(system, f"{called.count(truth)} of {draws}", shown, periods, f"{np.mean(seconds):.0f}")


def timing():
    folder = data_folder()
    subject = scipy.io.loadmat(folder / "fmri_plrnn" / "Sparse_PLRNN_m20pat_11_init_3.mat")
    resting = folder / "series" / "resting_fmri.csv"
    cases = {
        "subject 11": (subject["xTrue"].T, 3.0, None),
        "resting_fmri.csv": (resting, 1.89, ["WM", "Vent", "Brain"]),
    }
    header("5 seeds, 19 surrogates, with equations", "verdict", "CPU s", "wall s")
    for name, (x, dt, nuisance) in cases.items():
        cpu, wall = time.process_time(), time.perf_counter()
        result = rebel.study(x, dt, nuisance=nuisance, hrf=True)
        cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
        row(name, result.verdict, f"{cpu:.0f}", f"{wall:.0f}")


if __name__ == "__main__":
    numbers = [int(word) for word in sys.argv[2:] if word.isdecimal()]
    {"verdicts": verdicts, "time": timing}[sys.argv[1]](*numbers)
