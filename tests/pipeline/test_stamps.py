import pytest

from pipeline.errors import InputError
from pipeline.job.stamps import Stamps


def test_a_folder_changes_with_its_files_but_not_with_litter(tmp_path):
    (tmp_path / "cat").mkdir()
    (tmp_path / "cat/1.png").write_text("one")
    with Stamps([str(tmp_path)], "/out").unchanged():
        (tmp_path / ".DS_Store").touch()
    for name in ("cat/1.png", "cat/2.png"):
        with (
            pytest.raises(InputError, match="changed while"),
            Stamps([str(tmp_path)], "/out").unchanged(),
        ):
            (tmp_path / name).write_text("another")


def test_an_output_inside_a_source_folder_is_named_as_such(prepare_data, tmp_path):
    (tmp_path / "1.txt").write_text("words")
    with pytest.raises(InputError, match="output is inside"):
        prepare_data(str(tmp_path), source={"format": "text"}, features={"text": "text"})
