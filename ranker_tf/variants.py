"""The ranker, its ablations and the paper's baselines. This module imports no TensorFlow."""

from collections.abc import Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal

from tiffin.workspace import BASE, EMBEDDING_FAMILIES, FULL


@dataclass(frozen=True)
class Variant:
    """Every variant has all counts, histories and raw context, and trains by the same recipe."""

    without: tuple[str, ...] = ()
    """Patterns of the features that it does not get."""
    interest: Literal["attention", "din", "mean"] = "attention"
    instant: bool = True
    adapters: bool = True
    shuffled: bool = False

    def takes(self, feature: str) -> bool:
        return not any(fnmatchcase(feature, pattern) for pattern in self.without)


def _all_but(kept: str = "") -> tuple[str, ...]:
    return tuple(f"{family}_*" for family in EMBEDDING_FAMILIES if family != kept)


def variants_of(families: Collection[str]) -> dict[str, Variant]:
    """Those that differ from one another in a space with these families."""
    embeddings = [family for family in EMBEDDING_FAMILIES if family in families]
    variants = {
        FULL: Variant(),
        BASE: Variant(_all_but()),
        "din": Variant(_all_but(), interest="din", instant=False, adapters=False),
        "avg_pooling": Variant(_all_but(), interest="mean", instant=False, adapters=False),
        "no_pce": Variant(interest="mean", instant=False),
        "no_pce_global": Variant(interest="mean"),
        "no_pce_instant": Variant(instant=False),
        "no_gcf": Variant(adapters=False),
    }
    for family in embeddings:
        variants |= {f"no_{family}": Variant((f"{family}_*",)), f"only_{family}": Variant(_all_but(family))}
    if "cce" in embeddings:
        variants |= {"no_cce_store": Variant(("cce*store*", "cce*area*")), "no_cce_user": Variant(("cce*user*",))}
    return variants | ({"shuffled": Variant(shuffled=True)} if embeddings else {})
