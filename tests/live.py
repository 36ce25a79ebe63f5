"""What the tests of the consumer and of the service share."""

from contextlib import closing
from datetime import timedelta
from functools import partial

from tiffin import clock
from tiffin.config import Config, write_config
from tiffin.data import open_log
from tiffin.pipeline.stream import SpaceEncoders
from tiffin.streaming import ContextMessage, ItemMessage
from tiffin.streaming.metrics import StreamMetrics
from tiffin.streaming.updates import HotState
from tiffin.workspace import CONFIG_NAME, Workspace


def configured(workspace, **sections):
    """The workspace, with these sections of its tiffin.toml replaced."""
    settings = workspace.config.model_dump(exclude_unset=True) | sections
    write_config(workspace.root / CONFIG_NAME, Config.model_validate(settings))
    return Workspace(workspace.root)


def query(workspace, sql):
    log = open_log(workspace)
    return log.before(log.end).db.sql(sql).to_arrow_table().to_pylist()


def regular(workspace):
    """The user with the most clicks."""
    return query(workspace, "select user_id from clicks group by 1 order by count(*) desc, 1 limit 1")[0]["user_id"]


def hot_state(workspace):
    """The consumer without Kafka, as a context manager."""
    return closing(HotState(workspace, partial(SpaceEncoders, workspace), StreamMetrics()))


def deliver(state, *messages):
    state.apply([state.admit(message) for message in messages])


def lunch(area_id, weather="rain", **fields):
    defaults = {"daypart": "lunch", "day_type": "weekday", "sent_at": clock.now()}
    return ContextMessage(area_id=area_id, weather=weather, **defaults | fields)


def store(item_id, **fields):
    return ItemMessage(item_id=item_id, **{"sent_at": clock.now()} | fields)


def next_weekday(hour):
    """A local time, as a request gives it, that is later than any update made now and sooner than its expiry."""
    days = (clock.now() + timedelta(days=ahead) for ahead in range(2, 5))
    return f"{next(day for day in days if day.weekday() < 5):%Y-%m-%d}T{hour:02d}:00:00"
