"""Prompts get the tokens that transformers gave them in training."""

import json
import shutil

import pytest
import tokenizers

from support.packs import PARITY
from vla_ros.families.prompts import Tokenizer

QWEN = "internvla_a1/tiny/processor"
MARKERS = {
    QWEN: ("<|vision_start|>", 151652),
    "pi05/tiny/checkpoint": ("<bos>", 2),
    "smolvla/tiny/checkpoint": ("<|im_end|>", 2),
    "openvla/tiny/checkpoint": ("<s>", 1),
}
TEXTS = [
    " Pick  up\tthe cube's lid. \n",
    "Task: wipe it, State: 12 255 -1;\nAction: ",
    "<|im_start|>user\ncafé, cafe\u0301, 杯子 😀<|im_end|>\n<s> <bos>",
]


@pytest.mark.parametrize("folder", MARKERS)
def test_the_tokens_are_those_of_transformers(folder):
    from transformers import AutoTokenizer

    reference = AutoTokenizer.from_pretrained(PARITY / folder, trust_remote_code=False)
    tokenizer = Tokenizer(str(PARITY / folder), MARKERS[folder])
    for text in TEXTS:
        assert tokenizer.encode(text) == reference.encode(text, add_special_tokens=False)


def test_padding_and_truncation_that_training_saved_are_not_applied(tmp_path):
    saved = tokenizers.Tokenizer.from_file(str(PARITY / QWEN / "tokenizer.json"))
    saved.enable_padding(length=200)
    saved.enable_truncation(3)
    saved.save(str(tmp_path / "tokenizer.json"))
    expected = Tokenizer(str(PARITY / QWEN), MARKERS[QWEN]).encode(TEXTS[0])
    assert Tokenizer(str(tmp_path), MARKERS[QWEN]).encode(TEXTS[0]) == expected


def test_a_vocabulary_with_its_merges_is_enough(tmp_path):
    shutil.copy(PARITY / QWEN / "tokenizer_config.json", tmp_path)
    whole = json.loads((PARITY / QWEN / "tokenizer.json").read_bytes())
    (tmp_path / "vocab.json").write_text(json.dumps(whole["model"]["vocab"]))
    merges = "".join(f"{left} {right}\n" for left, right in whole["model"]["merges"])
    (tmp_path / "merges.txt").write_text(f"#version: 0.2\n{merges}", encoding="utf-8")
    expected = Tokenizer(str(PARITY / QWEN), MARKERS[QWEN]).encode(TEXTS[0])
    assert Tokenizer(str(tmp_path), MARKERS[QWEN]).encode(TEXTS[0]) == expected
