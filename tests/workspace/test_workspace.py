import subprocess
import sys

import pytest

from tiffin.errors import TiffinError
from tiffin.files import staged
from tiffin.workspace import Workspace

MINIMAL = 'timezone = "UTC"\n[events]\npath = "events.csv"\n[items]\npath = "items.csv"\n'


def workspace_with(root, text):
    (root / "tiffin.toml").write_text(text, encoding="utf-8")
    return Workspace(root)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (MINIMAL + "[schedule]\nsnapshot = 3\n", r"schedule\.snapshot: Extra inputs"),
        (MINIMAL + "[schedule]\nencoder_share = 0.9\n", "leave no events"),
        ("format = 99\n" + MINIMAL, "format 99"),
        (MINIMAL + "[schedule\n", "line 6"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, text, cause):
    with pytest.raises(TiffinError, match=rf"tiffin\.toml: .*{cause}"):
        workspace_with(tmp_path, text)


def test_settings_saved_by_notepad_are_read(tmp_path):
    assert workspace_with(tmp_path, "\ufeff" + MINIMAL).config.timezone == "UTC"


def test_two_writers_cannot_collide(tmp_path):
    workspace = workspace_with(tmp_path, MINIMAL)
    with workspace.writing(), workspace.writing():
        other = subprocess.run([sys.executable, "-m", "tiffin", "fit", "-C", tmp_path], capture_output=True, text=True)
    assert other.returncode == 1
    assert "Another Tiffin command is writing" in other.stderr


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path):
    target = tmp_path / "result"
    target.write_text("old")
    with pytest.raises(ZeroDivisionError), staged(target) as draft:
        draft.write_text("half")
        raise ZeroDivisionError
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("result", "old")]
