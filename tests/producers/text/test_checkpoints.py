import shutil

import pytest
from huggingface_hub import constants

from tests.tiny_models import tiny_model
from tiffin.config.language import ModelsConfig
from tiffin.errors import TiffinError
from tiffin.producers.text import require_models
from tiffin.producers.text.checkpoints import locate


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """An empty download cache, with the network switched off."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    return tmp_path / "hub"


def test_a_failed_download_names_the_model_and_only_needed_models_are_fetched(hub, models):
    settings = ModelsConfig(**models | {"language": "someone/absent"})
    require_models(settings, ["counts", "mbgr"])
    with pytest.raises(TiffinError, match='"someone/absent" could not be downloaded'):
        require_models(settings, ["dce"])


def test_a_space_keeps_its_revision_when_the_hub_moves_on(hub, models, tmp_path):
    repository = hub / "models--someone--model"
    (repository / "refs").mkdir(parents=True)
    for commit in ("a" * 40, "b" * 40):
        shutil.copytree(models["language"], repository / "snapshots" / commit)
        (repository / "refs" / "main").write_text(commit)
        assert locate("someone/model").revision == commit
        assert locate("someone/model", tmp_path / "pin.json").revision == "a" * 40


def test_a_space_refuses_a_folder_whose_weights_changed(tmp_path):
    name, pin = tiny_model(tmp_path / "model", "qwen2"), tmp_path / "pin.json"
    assert locate(name, pin) == locate(name, pin)
    tiny_model(tmp_path / "model", "qwen2", seed=1)
    with pytest.raises(TiffinError, match="has changed since the space was fitted"):
        locate(name, pin)


def test_pickled_weights_and_missing_folders_are_refused(tmp_path):
    (tmp_path / "pytorch_model.bin").touch()
    with pytest.raises(TiffinError, match="no safetensors"):
        locate(str(tmp_path))
    with pytest.raises(TiffinError, match="no such folder"):
        locate(str(tmp_path / "absent"))
