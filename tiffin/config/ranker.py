"""Settings of the counts and the ranker."""

from tiffin.config.section import Section


class CountsConfig(Section):
    pass


class RankerConfig(Section):
    pass
