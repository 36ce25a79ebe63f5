"""Settings of the Kafka consumer and the HTTP service."""

from tiffin.config.section import Section


class KafkaConfig(Section):
    pass


class ServeConfig(Section):
    pass
