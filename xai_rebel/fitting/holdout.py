"""Which samples are set aside. Series, networks' inputs and drifts are all divided here."""

from collections.abc import Sequence

FOLDS = 5


def portion(
    lengths: Sequence[int], low: float, high: float, is_whole: Sequence[bool] | None = None
) -> list[slice]:
    """Each trial's samples in the part of the data from the share `low` to `high`.

    A trial is cut along time, so that the last share is a forecast. Trials marked `is_whole` are
    dealt out in turn instead, and have all of their samples or none. The second of them goes to
    the last fifth, so that even two trials leave something to test on.
    """
    slices = []
    for number, length in enumerate(lengths):
        if is_whole is not None and is_whole[number]:
            place = ((number - 2) % FOLDS + 0.5) / FOLDS
            slices.append(slice(0, length if low <= place < high else 0))
        else:
            slices.append(slice(*(length - round((1 - share) * length) for share in (low, high))))
    return slices
