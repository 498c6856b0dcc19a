import numpy as np
import torch

from vla_ros.families import frame_latents
from vla_ros.families.frame_latents import FrameLatents, encode_later


def test_a_full_cache_gives_each_frame_its_own_latent(monkeypatch):
    monkeypatch.setattr(frame_latents, "_CAPACITY", 4)
    encoded = []

    def encode(frames):
        encoded.extend(frames[:, 0].tolist())
        return -frames

    def latents_of(*numbers):
        frames = [np.array([number], np.float32) for number in numbers]
        with cache.encoding(frames, lambda index: torch.from_numpy(frames[index])) as latents:
            return latents()[:, 0].tolist()

    cache = FrameLatents(encode_later(encode))
    for numbers in [(1, 1), (2, 3, 4), (5, 1), (1, 3, 4, 5), (2, 5)]:
        assert latents_of(*numbers) == [-number for number in numbers]
    assert encoded == [1, 2, 3, 4, 5, 2]  # 5 pushed 2 out, and not 1, which its call needed
    for numbers in np.random.default_rng(0).integers(0, 9, (200, 4)):
        assert latents_of(*numbers) == (-numbers).tolist()
