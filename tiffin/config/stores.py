"""Settings of Milvus and of publishing."""

from tiffin.config.section import Section


class MilvusConfig(Section):
    pass


class PublishConfig(Section):
    pass
