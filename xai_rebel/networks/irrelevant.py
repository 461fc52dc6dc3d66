"""The entries of a checkpoint that are known to have no bearing on its network."""

import re
from collections.abc import Mapping
from typing import Any

from xai_rebel.networks.weights import leaf_of, words_of

# A part of a key with one of these words is about training, whatever lies below it.
MACHINERY = {
    *("adam", "criterion", "optim", "optimiser", "optimizer", "optimizers", "scheduler"),
    "schedulers",
}
# So is one with the word loss, unless it also has one of these.
LAYERS = {"fc", "head", "layer", "net"}
# These mark a record only if all other words merely qualify them: `val_acc` is one, `W_acc` is not.
RECORDS = {
    *("acc", "accs", "accuracies", "accuracy", "auc", "auroc", "callbacks", "epoch", "epochs"),
    *("history", "iter", "iteration", "iterations", "log", "logs", "loops", "lr", "lrs", "mae"),
    *("metric", "metrics", "mse", "opt", "random", "rmse", "rng", "sched", "score", "scores"),
    *("seed", "step", "steps", "updates"),
}
QUALIFIERS = {
    *("all", "avg", "best", "cpu", "cuda", "current", "dict", "eval", "final", "global", "last"),
    *("list", "max", "mean", "min", "model", "n", "np", "num", "numpy", "py", "python", "start"),
    *("state", "states", "test", "torch", "total", "train", "training", "val", "valid"),
    "validation",
}
BOOKKEEPING = re.compile(
    r"learning_rate|initted|n_averaged|num_batches_tracked|grad_scaler"
    r"|(class|pos|sample)_weights?|__(header|version|globals)__"
)
# Plain numbers that may stand beside the weights. As tensors they would be the model's own.
HARMLESS_NUMBERS = {"TR", "dropout", "dt", "fs", "momentum", "sample_rate", "weight_decay"}
RECURRENT = re.compile(r"weight_hh\w*|A?W1?|wi|n")


def records_of_training(entries: Mapping[str, Any]) -> set[str]:
    """The keys of optimiser state, loss weights, histories, counters and random states."""
    # A layer may have any name, and a whole model one like `epoch_10`.
    models = {part for key in entries if RECURRENT.fullmatch(leaf_of(key)) for part in _above(key)}
    matrices = (key for key, value in entries.items() if getattr(value, "ndim", 0) > 1)
    layers = {part for key in matrices if leaf_of(key) == "weight" for part in _above(key)}

    def is_record(part: str) -> bool:
        words = words_of(part)
        if words & MACHINERY:
            return True
        if words & {"loss", "losses"} and not words & LAYERS:
            return part not in models
        is_named_so = bool(words & RECORDS) and words <= RECORDS | QUALIFIERS
        return (is_named_so or bool(BOOKKEEPING.fullmatch(part))) and part not in models | layers

    return {key for key in entries if any(map(is_record, key.split(".")))}


def _above(key: str) -> list[str]:
    return key.split(".")[:-1]
