"""What the intervals mean for the decision to ship."""

import math

from tiffin.evaluation.metrics import Lift


def interval(lift: Lift) -> str:
    if math.isnan(lift.low):
        return f"too few users to tell ({lift.users})"
    return f"{lift.gauc:+.4f} [{lift.low:+.4f}, {lift.high:+.4f}]"


def overall_advice(lift: Lift, shuffled: Lift | None) -> str:
    """`shuffled` is the full ranker's lift over one given the same features on the wrong rows."""
    if math.isnan(lift.low):
        return f"No verdict: too few users ({lift.users}) have both a click and a miss in the test period."
    if lift.high < 0:
        return f"Do not ship: the embeddings lower GAUC, by {interval(lift)}."
    if lift.low <= 0:
        return f"No measurable gain: {interval(lift)} GAUC. On this log, counts and raw context do as well."
    if shuffled and not shuffled.low > 0:
        return (
            f"No measurable gain: the lift of {interval(lift)} GAUC does not hold against shuffled vectors "
            f"({interval(shuffled)}), so it may be the luck of one training run."
        )
    return f"Worth an A/B test: the embeddings add {interval(lift)} GAUC over counts and raw context."


def family_advice(on_top: Lift, alone: Lift | None) -> str:
    """From what a family adds on top of all the others, and what it adds to the counts alone."""
    if math.isnan(on_top.low):
        return "No verdict: too few users in the test period."
    if on_top.low > 0:
        return f"Keep it: it adds {interval(on_top)} GAUC that nothing else gives."
    if on_top.high < 0:
        return f"Leave it out: with the rest in place it changes GAUC by {interval(on_top)}."
    if alone and alone.low > 0:
        return f"Optional: alone it adds {interval(alone)} GAUC, but the other families carry the same signal."
    return f"No measurable gain ({interval(on_top)} GAUC): leave it out and save its cost."
