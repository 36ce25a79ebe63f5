import json
from datetime import UTC, datetime

import pytest
from pydantic import ValidationError

from tiffin.config.live import KafkaConfig
from tiffin.errors import TiffinError
from tiffin.streaming.clients import client_settings
from tiffin.streaming.messages import decode

NOON = datetime(2026, 5, 1, 12, tzinfo=UTC)
LUNCH = {"type": "context", "daypart": "lunch", "day_type": "weekday"}


def read(**fields):
    return decode(json.dumps(fields).encode(), NOON)


def test_a_whole_number_is_an_exact_id_and_the_record_gives_the_time():
    message = read(type="item", item_id=2**64 + 1)
    assert (message.item_id, message.sent_at) == ("18446744073709551617", NOON)


def test_spellings_of_one_weather_name_one_context():
    assert read(**LUNCH, weather="Light_Rain").subject == read(**LUNCH, weather="light  rain").subject


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"item_id": "a"}, "'type'"),
        ({"type": "item", "item_id": 7.0}, "item_id"),
        ({"type": "item", "item_id": True}, "item_id"),
        ({"type": "item", "item_id": ""}, "item_id"),
        ({"type": "item", "item_id": "a\x1fb"}, "U\\+001F"),
        ({"type": "item", "item_id": "a", "lat": 35.0}, "both lat and lon"),
        ({"type": "item", "item_id": "a", "lat": 135.0, "lon": 35.0}, "lat"),
        ({"type": "item", "item_id": "a", "price": float("nan")}, "price"),
        ({"type": "item", "item_id": "a", "sent_at": "2026-05-01T11:00:00"}, "timezone"),
        (LUNCH | {"daypart": "brunch"}, "breakfast, lunch"),
        (LUNCH | {"facts": "x" * 2001}, "facts"),
        (LUNCH | {"expires_at": "2026-05-02T00:00:00Z"}, "needs facts"),
    ],
)
def test_a_faulty_message_is_refused_with_its_cause(fields, cause):
    with pytest.raises(TiffinError, match=cause):
        read(**fields)


def test_security_settings_pass_through_and_secrets_come_from_the_environment(monkeypatch):
    client = {"security_protocol": "SASL_SSL", "sasl_mechanism": "PLAIN", "ssl_cafile": "ca.pem"}
    config = KafkaConfig(brokers=("broker",), client=client, secrets={"sasl_plain_password": "TIFFIN_TEST_PASSWORD"})
    with pytest.raises(TiffinError, match=r"kafka\.secrets\.sasl_plain_password"):
        client_settings(config)
    monkeypatch.setenv("TIFFIN_TEST_PASSWORD", "sesame")
    assert client_settings(config).items() >= (client | {"sasl_plain_password": "sesame"}).items()
    with pytest.raises(ValidationError, match="environment variable"):
        KafkaConfig(client={"sasl_plain_password": "sesame"})


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({}, "not configured"),
        ({"brokers": ["broker"], "client": {"enable_auto_commit": True}}, "sets enable_auto_commit itself"),
        ({"brokers": ["broker"], "client": {"security.protocol": "SSL"}}, "no setting"),
    ],
)
def test_unusable_settings_are_refused_before_connecting(settings, cause):
    with pytest.raises(TiffinError, match=cause):
        client_settings(KafkaConfig(**settings))
