"""Algorithm 1's τ, calibrated for the sentence model on wordings whose meaning is known."""

import itertools
import re
from collections.abc import Callable, Sequence

import numpy as np

from tiffin.arrays import Floats

MEANINGS = [
    "rain | rainy | raining | rainfall | 雨 | 下雨",
    "sunny | sun | sunshine | 晴 | 晴れ",
    "light rain | slight rain | drizzle | 小雨",
    "heavy rain | downpour | pouring rain | 大雨",
    "no rain | dry | rainless",
    "snow | snowy | snowing | snowfall | 雪",
    "light snow | slight snow | 小雪",
    "heavy snow | heavy snowfall | 大雪",
    "cloudy | clouds | overcast | 多云 | 曇り",
    "partly cloudy | some clouds | scattered clouds",
    "fog | foggy | 霧",
    "thunderstorm | thunderstorms | thunder and lightning | 雷雨",
    "windy | wind | gusty",
    "heat wave | heatwave | very hot | 猛暑",
    "cold wave | cold snap | very cold",
    "hail | hailstorm",
    "sandstorm | sand storm | dust storm",
    "typhoon | tropical cyclone | 台风",
    "Christmas Day | Christmas | 圣诞节",
    "Christmas Eve | the night before Christmas",
    "New Year's Day | New Year | 元旦",
    "Chinese New Year | Lunar New Year | Spring Festival | 春节",
    "Labor Day | Labour Day | 劳动节",
    "Mid-Autumn Festival | Moon Festival | 中秋节",
    "Dragon Boat Festival | Duanwu Festival | 端午节",
    "Thanksgiving | Thanksgiving Day",
    "Mother's Day | Mothers' Day",
    "Father's Day | Fathers' Day",
]
"""Model-labelled. Wordings on a line mean the same; those on different lines do not."""

MARGIN = 0.01
RELATED = 0.95
"""A snippet is borrowed only from a wording nearer than this share of pairs that differ in meaning."""

QUALIFIER = re.compile(r"\b(?:very|light|slight|moderate|heavy|severe|partly|some|scattered|eve)\b|[大中小暴]")
"""Sentence models put "heavy rain" as near to "rain" as "rainy" is. Wordings that differ in these are never a hit."""

DECISIVE = re.compile(r"\d+|\b(?:no|not|without)\b|[无無]|なし")
"""Figures and negations, which sentence models hardly see. Wordings that differ in these are not even related."""

Embed = Callable[[Sequence[str]], Floats]


def calibrate(embed: Embed, threshold: float | None) -> dict[str, float]:
    """τ lies just above every pair of unlike meanings in half of the pairs, and is measured on the other half."""
    meanings, wordings = zip(*((n, text) for n, line in enumerate(MEANINGS) for text in line.split(" | ")), strict=True)
    vectors = embed(wordings)
    first, second = np.array(list(itertools.combinations(range(len(wordings)), 2))).T
    cosine = np.einsum("nw,nw->n", vectors[first], vectors[second])
    same = np.take(meanings, first) == np.take(meanings, second)
    eligible = np.array([same_qualifiers(wordings[a], wordings[b]) for a, b in zip(first, second, strict=True)])
    held_out = (first + second) % 2 == 0
    threshold = threshold or min(float(cosine[~same & ~held_out & eligible].max()) + MARGIN, 1.0)
    hit = eligible & (cosine > threshold)
    return {
        "threshold": threshold,
        "borrow_above": float(np.quantile(cosine[~same], RELATED)),
        "false_hit_rate": float(hit[~same & held_out].mean()),
        "unlike_pairs": int(np.sum(~same & held_out)),
        "paraphrase_hit_rate": float(hit[same].mean()),
    }


def same_qualifiers(one: str, other: str) -> bool:
    return _agree(QUALIFIER, one, other) and _agree(DECISIVE, one, other)


def similarity(embed: Embed, one: str, other: str) -> float:
    """The cosine of two wordings, or -1 where a figure or a negation sets them apart."""
    if one == other:
        return 1.0
    if not _agree(DECISIVE, one, other):
        return -1.0
    first, second = embed([one, other])
    return min(float(first @ second), 1.0)


def _agree(words: re.Pattern[str], one: str, other: str) -> bool:
    return words.findall(one.lower()) == words.findall(other.lower())
