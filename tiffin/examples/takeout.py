"""A seeded, simulated food-delivery log with one planted signal for each family of features."""

from dataclasses import dataclass
from pathlib import Path

import holidays
import numpy as np
import pandas as pd
from scipy.special import expit

from tiffin.examples.city import BUSINESS_SHARES, CATEGORIES, City, build_city

TIMEZONE = "Asia/Shanghai"
COUNTRY = "CN"
FIRST_DAY = "2025-03-26"
CANDIDATES = 6
MEAL_HOURS = np.array([8.0, 12.2, 15.5, 18.8, 22.8])
MEAL_SHARES = [0.12, 0.33, 0.12, 0.33, 0.10]
WEATHER_FAVOURS = {"rain": ["hot pot", "medicine", "cinema"], "heat wave": ["salad", "milk tea", "fruit"]}
HOLIDAY_FAVOURS = ["dumplings", "karaoke", "snacks"]


@dataclass(frozen=True)
class Signals:
    """What each cause adds to the logit of a click."""

    circle: float = 1.8
    """For MBGR: people and stores belong to circles that show only in who clicks what, across businesses."""
    trait: float = 1.3
    """For CCE: an area's people share a taste for a trait that shows only in stores' text."""
    context: float = 1.5
    """For DCE: each area and meal favours a category, as do weather and holidays."""
    habit: float = 1.0
    """For the counts: each person has a regular store in each business."""


def simulate(
    folder: Path, seed: int = 0, users: int = 600, stores: int = 400, days: int = 70, requests_per_day: float = 0.7
) -> None:
    """Write the four input tables, and sample files for `tiffin score` and `tiffin recommend`.

    `requests_per_day` is per user. With far fewer, people click too few stores for their circles to show.
    """
    rng = np.random.default_rng(seed)
    calendar = pd.date_range(FIRST_DAY, periods=days + 1)
    city = build_city(rng, users, stores, calendar)
    shown = _show_stores(city, _requests(city, calendar, requests_per_day, rng), rng)
    events = _respond(city, shown, Signals(), rng)
    past = (shown.day < days).to_numpy()

    folder.mkdir(parents=True, exist_ok=True)
    events[past].to_parquet(folder / "events.parquet", index=False)
    city.stores.loc[:, :"price"].to_csv(folder / "items.csv", index=False)
    city.people.loc[:, :"occupation"].to_csv(folder / "users.csv", index=False)
    city.weather.to_csv(folder / "weather.csv", index=False)
    requests = events.loc[~past, :"lon"]
    requests.to_csv(folder / "requests.csv", index=False)
    requests[["user_id", "business"]].drop_duplicates().to_csv(folder / "queries.csv", index=False)


def _requests(city: City, calendar: pd.DatetimeIndex, per_day: float, rng: np.random.Generator) -> pd.DataFrame:
    count = int(len(city.people) * len(calendar) * per_day)
    user = rng.choice(len(city.people), count, p=city.people.activity)
    day = rng.integers(len(calendar), size=count)
    meal = rng.choice(len(MEAL_HOURS), count, p=MEAL_SHARES)
    seconds = ((MEAL_HOURS[meal] + rng.uniform(-0.7, 0.7, count)) * 3600).round()
    days_off = holidays.country_holidays(COUNTRY)
    holiday = np.array([date in days_off for date in calendar])[day]
    at_work = np.isin(meal, (1, 2)) & (calendar.weekday[day] < 5) & ~holiday
    requests = pd.DataFrame(
        {
            "user": user,
            "day": day,
            "meal": meal,
            "holiday": holiday,
            "timestamp": (calendar[day] + pd.to_timedelta(seconds, "s")).tz_localize(TIMEZONE),
            "area": np.where(at_work, city.people.work.to_numpy()[user], city.people.home.to_numpy()[user]),
            "business": rng.choice(len(BUSINESS_SHARES), count, p=list(BUSINESS_SHARES.values())),
        }
    )
    return requests.sort_values("timestamp", kind="stable", ignore_index=True).rename_axis("request").reset_index()


def _show_stores(city: City, requests: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """One row per impression: open stores of the request's business, mostly near by, at times the regular one."""
    shown = requests.loc[requests.index.repeat(CANDIDATES)].reset_index(drop=True)
    sizes = city.stores.business.value_counts()[list(BUSINESS_SHARES)].to_numpy()
    first, size = (np.cumsum(sizes) - sizes)[shown.business], sizes[shown.business]

    def near(area: np.ndarray, offset: np.ndarray) -> np.ndarray:
        return first + np.floor((area + 0.5 + 3 * offset) / len(city.areas) * size).astype(int) % size

    habits = rng.normal(0, 0.5, (len(city.people), len(sizes)))[shown.user, shown.business]
    regular = near(city.people.home.to_numpy()[shown.user], habits)
    store = near(shown.area.to_numpy(), rng.normal(size=len(shown)))
    shown["store"] = np.where(rng.random(len(shown)) < 0.05, regular, store)
    shown["regular"] = shown.store == regular
    is_open = city.stores.opens.to_numpy()[shown.store] <= shown.day
    return shown[is_open].drop_duplicates(["request", "store"], ignore_index=True)


def _respond(city: City, shown: pd.DataFrame, signals: Signals, rng: np.random.Generator) -> pd.DataFrame:
    store = city.stores.iloc[shown.store].reset_index(drop=True)
    person = city.people.iloc[shown.user].reset_index(drop=True)
    area = city.areas.iloc[shown.area].reset_index(drop=True)
    weather = city.weather.weather.to_numpy()[shown.day]

    local_favourite = rng.choice(CATEGORIES["takeout"], (len(city.areas), len(MEAL_HOURS)))[shown.area, shown.meal]
    favoured = (store.category == local_favourite) | (shown.holiday & store.category.isin(HOLIDAY_FAVOURS))
    for kind, categories in WEATHER_FAVOURS.items():
        favoured |= (weather == kind) & store.category.isin(categories)
    known = -3.5 + store.appeal + signals.habit * shown.regular
    logit = (
        known
        + signals.circle * (store.circle == person.circle)
        + signals.trait * (store.trait == person.trait)
        + signals.context * favoured
    )
    clicked = rng.random(len(shown)) < expit(logit)
    dearness = np.log(store.price) - 3.4
    ordered = rng.random(len(shown)) < expit(0.4 * logit - dearness - person.thrift + shown.regular)
    converted = clicked & ordered
    return pd.DataFrame(
        {
            "request_id": "r" + shown.request.astype(str),
            "user_id": person.user_id,
            "item_id": store.item_id,
            "timestamp": shown.timestamp,
            "business": store.business,
            "area_id": area.area_id,
            "lat": area.lat.round(5),
            "lon": area.lon.round(5),
            "clicked": clicked.astype(int),
            "converted": converted.astype(int),
            "amount": (store.price * rng.lognormal(0, 0.2, len(shown))).round(2).where(converted),
            # The ranker that the city already has knows stores' appeal and habits, and nothing else.
            "baseline_score": expit(known + 1.6 + rng.normal(0, 0.3, len(shown))).round(5),
        }
    )
