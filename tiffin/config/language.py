"""Settings of the language models, CCE and DCE."""

from tiffin.config.section import Section


class ModelsConfig(Section):
    pass


class CceConfig(Section):
    pass


class DceConfig(Section):
    pass
