import pytest

from tests.conftest import copy_of
from tiffin.errors import TiffinError
from tiffin.pipeline.fit import fit
from tiffin.pipeline.promote import promote
from tiffin.pipeline.prune import prune
from tiffin.pipeline.rollback import rollback
from tiffin.pipeline.status import status
from tiffin.pipeline.train_ranker import train_ranker
from tiffin.workspace import Workspace


@pytest.fixture(scope="module")
def with_poor_candidate(released, tmp_path_factory):
    """Beside the live release, one on another space whose ranker hardly left its random start."""
    workspace = copy_of(released, tmp_path_factory.mktemp("releases") / "workspace")
    workspace.config = workspace.config.model_copy(
        update={"ranker": workspace.config.ranker.model_copy(update={"learning_rate": 1e-9, "epochs": 1})}
    )
    train_ranker(workspace, fit(workspace, only=[], until=workspace.space().trained_until).name)
    return Workspace(workspace.root)


@pytest.fixture
def workspace(with_poor_candidate, tmp_path):
    return copy_of(with_poor_candidate, tmp_path / "workspace")


def test_a_worse_release_is_refused_and_a_better_one_promoted(workspace):
    good, poor = workspace.releases()
    with pytest.raises(TiffinError, match="is worse than the live"):
        promote(workspace)
    assert workspace.live() == good

    promote(workspace, force=True)
    assert workspace.space().name == poor.space
    assert promote(workspace, good.name).replay.lift.gauc > 0
    assert workspace.live() == good


def test_a_rollback_walks_back_and_stops_at_the_first_release(workspace):
    good, poor = workspace.releases()
    promote(workspace, force=True)
    assert (status(workspace).live, status(workspace).previous) == (poor.name, good.name)
    assert rollback(workspace) == good
    assert workspace.space().name == good.space
    with pytest.raises(TiffinError, match="no earlier live release"):
        rollback(workspace)


def test_pruning_keeps_what_a_rollback_needs_unless_told_otherwise(workspace):
    good, poor = workspace.releases()
    promote(workspace, force=True)
    assert prune(workspace).releases == []
    assert prune(workspace, keep=0, dry_run=True).releases == [good.name]
    assert status(workspace).previous == good.name

    assert prune(workspace, keep=0).spaces == [good.space]
    assert workspace.releases() == [poor]
    assert [folder.name for folder in workspace.state.glob("spaces/*")] == [poor.space]
    assert status(workspace).previous is None
