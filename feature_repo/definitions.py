"""Feast's view of this workspace: its entities, a view per published table, and a feature service per space."""

from pathlib import Path

from tiffin.stores.feast_definitions import definitions

globals().update(definitions(Path(__file__).parent.parent, relative=True))
