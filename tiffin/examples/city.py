"""The simulated city's fixed parts: areas, stores, people and weather."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

CENTRE = (31.20, 121.40)
AREA_DEGREES = 0.02
STORES_PER_AREA = 16
CIRCLES = 3

BUSINESS_SHARES = {"takeout": 0.61, "groceries": 0.17, "pharmacy": 0.12, "leisure": 0.10}
CATEGORIES = {
    "takeout": ["noodles", "hot pot", "dumplings", "salad", "barbecue", "milk tea"],
    "groceries": ["fruit", "snacks", "fresh market"],
    "pharmacy": ["medicine", "skin care"],
    "leisure": ["cinema", "karaoke", "park cafe"],
}
# A trait shows only in a store's text, so only a model that reads can see it.
TRAITS = {
    "Thrifty": "cheap deals and student discounts",
    "Swift": "express service for busy office workers",
    "Homely": "gentle, healthy choices for families with children",
    "Golden": "luxury treats for a night out",
}
AGES = ["18-24", "25-34", "35-49", "50+"]
OCCUPATIONS = ["student", "office worker", "parent", "manager"]
WEATHER_SHARES = {"sunny": 0.4, "cloudy": 0.2, "rain": 0.28, "heat wave": 0.12}


@dataclass(frozen=True)
class City:
    """Tables of what a log would show, with the hidden causes in further columns."""

    areas: pd.DataFrame
    stores: pd.DataFrame
    people: pd.DataFrame
    weather: pd.DataFrame


def build_city(rng: np.random.Generator, users: int, stores: int, days: pd.DatetimeIndex) -> City:
    areas = _areas(max(4, stores // STORES_PER_AREA), rng)
    kind = rng.choice(len(WEATHER_SHARES), len(days), p=list(WEATHER_SHARES.values()))
    weather = pd.DataFrame(
        {
            "date": days.date,
            "weather": np.array(list(WEATHER_SHARES))[kind],
            "temperature": (np.array([24, 20, 16, 34])[kind] + rng.normal(0, 2, len(days))).round(1),
        }
    )
    return City(areas, _stores(stores, areas, len(days), rng), _people(users, areas, rng), weather)


def _areas(count: int, rng: np.random.Generator) -> pd.DataFrame:
    row, column = np.divmod(np.arange(count), int(np.ceil(np.sqrt(count))))
    return pd.DataFrame(
        {
            "area_id": [f"A{number:03d}" for number in range(count)],
            "lat": CENTRE[0] + row * AREA_DEGREES,
            "lon": CENTRE[1] + column * AREA_DEGREES,
            "trait": rng.permutation(count) % len(TRAITS),
        }
    )


def _stores(count: int, areas: pd.DataFrame, days: int, rng: np.random.Generator) -> pd.DataFrame:
    """Sorted by business, then area. A third open during the log, so there are always cold stores."""
    sizes = np.maximum(1, np.round(np.array(list(BUSINESS_SHARES.values())) * count)).astype(int)
    business = np.repeat(list(BUSINESS_SHARES), sizes)
    area = np.concatenate([np.sort(rng.integers(len(areas), size=size)) for size in sizes])
    category = np.concatenate(
        [rng.choice(CATEGORIES[name], size) for name, size in zip(CATEGORIES, sizes, strict=True)]
    )
    count = len(business)
    trait = rng.integers(len(TRAITS), size=count)
    return pd.DataFrame(
        {
            "item_id": [f"{number:05d}" for number in rng.permutation(count)],
            "business": business,
            "name": np.array(list(TRAITS), object)[trait] + " " + np.char.title(category).astype(object),
            "category": category,
            "description": np.array(list(TRAITS.values()))[trait],
            "area_id": areas.area_id.to_numpy()[area],
            "lat": (areas.lat.to_numpy()[area] + rng.uniform(-0.5, 0.5, count) * AREA_DEGREES).round(5),
            "lon": (areas.lon.to_numpy()[area] + rng.uniform(-0.5, 0.5, count) * AREA_DEGREES).round(5),
            "price": rng.lognormal(3.4, 0.4, count).round(1),
            "area": area,
            "trait": trait,
            "circle": rng.integers(CIRCLES, size=count),
            "appeal": rng.normal(0, 0.4, count),
            "opens": np.where(rng.random(count) < 1 / 3, rng.integers(days, size=count), 0),
        }
    )


def _people(count: int, areas: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    home = rng.integers(len(areas), size=count)

    def like_the_neighbours(share: float) -> np.ndarray:
        return np.where(rng.random(count) < share, areas.trait.to_numpy()[home], rng.integers(len(TRAITS), size=count))

    activity = rng.lognormal(0, 0.7, count)
    return pd.DataFrame(
        {
            "user_id": [f"u{number:06d}" for number in range(count)],
            "age": np.array(AGES)[like_the_neighbours(0.5)],
            "occupation": np.array(OCCUPATIONS)[like_the_neighbours(0.5)],
            "home": home,
            "work": (home + rng.integers(-2, 3, count)) % len(areas),
            "trait": like_the_neighbours(0.6),
            "circle": rng.integers(CIRCLES, size=count),
            "activity": activity / activity.sum(),
            "thrift": rng.normal(0, 0.5, count),
        }
    )
