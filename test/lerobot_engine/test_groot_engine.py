"""GR00T through the library, on the miniature that the native engine's cases use."""

import json
import shutil
from dataclasses import replace
from unittest import mock

import pytest
import torch

from support.packs import TOLERANCE, Case, LocalPolicy, distance

PACK = "groot/tiny_lerobot_relative"


@pytest.fixture
def settings(packs, variant, tmp_path):
    base = shutil.copytree(packs.folder("groot/tiny"), tmp_path / "base")
    path = base / "checkpoint/config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"model_name": f"{base}/backbone"}))
    pack = variant(PACK)
    pack.edit("config.json", lambda config: config.update(base_model_path=str(path.parent)))
    return pack.settings(engine="lerobot", trust_remote_code=True, tokenizer=base / "backbone")


def test_float32_is_exact_and_cameras_may_differ_in_size(settings):
    policy, case = LocalPolicy(settings), Case.read(PACK, "two_cameras")
    with mock.patch.object(torch, "randn", return_value=torch.tensor(case.noise)[None]):
        actions = policy.predict(case.observation).actions
    assert distance(actions, case.tensors["actions"]) <= TOLERANCE
    (first, frames), other = case.observation.images.items()
    images = dict([(first, frames[0][:100, :100]), other])
    prediction = policy.predict(replace(case.observation, images=images))
    assert "100 x 100, and is stretched to the 640 x 480" in prediction.warnings[0]
