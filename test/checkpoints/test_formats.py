"""A format is one record, and needs neither a config.json nor safetensors."""

from pathlib import Path

from support.packs import describe
from vla_ros.checkpoints import locate
from vla_ros.checkpoints.formats import pretrained
from vla_ros.checkpoints.formats.format import Format


def test_another_format_is_found_in_its_training_run_and_opened(packs, tmp_path, monkeypatch):
    settings = packs.settings("pi0/tiny")
    (tmp_path / "3000/arrays").mkdir(parents=True)
    (tmp_path / "3000/arrays/converted").write_text(str(settings["checkpoint"]))

    def convert(folder, settings):
        return pretrained.FORMAT.open(Path((folder / "arrays/converted").read_text()), settings)

    other = Format(("arrays",), lambda names, subfolder: names, convert, steps=("*",))
    monkeypatch.setattr(locate, "FORMATS", [*locate.FORMATS, other])
    assert describe({**settings, "checkpoint": tmp_path}).info == describe(settings).info
