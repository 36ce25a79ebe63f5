"""Settings of MBGR and its retrieval channel."""

from tiffin.config.section import Section


class MbgrConfig(Section):
    pass
