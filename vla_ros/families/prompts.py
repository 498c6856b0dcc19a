"""Turn a prompt's text into token embeddings."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tokenizers
import torch
from torch import Tensor
from torch.nn import functional

from vla_ros.backends.backend import Backend
from vla_ros.checkpoints.folders import OPENPI_VOCABULARY, locate_tokenizer
from vla_ros.core.errors import CheckpointError, first_line
from vla_ros.core.garbage_collection import lasting_objects
from vla_ros.models.weights import Weights


@functools.cache
def _auto_tokenizer() -> Any:
    """Import transformers, which takes seconds. It builds the tokenizers of older formats."""
    with lasting_objects():
        from transformers import AutoTokenizer, logging

    logging.set_verbosity_error()  # it warns of model types that it does not know
    return AutoTokenizer


def _load_tokenizer(folder: Path) -> tuple[Callable[[str], list[int]], Callable[[str], Any]]:
    """Return the functions that encode a text, and that give one token's id."""
    if (folder / "tokenizer.json").exists():
        whole = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        # The file keeps the padding and truncation of the last batch that it encoded in training.
        whole.no_padding()
        whole.no_truncation()
        return lambda text: whole.encode(text, add_special_tokens=False).ids, whole.token_to_id
    if (folder / OPENPI_VOCABULARY).exists():
        from sentencepiece import SentencePieceProcessor

        pieces = SentencePieceProcessor(str(folder / OPENPI_VOCABULARY))
        return pieces.encode, pieces.piece_to_id
    load = _auto_tokenizer().from_pretrained
    tokenizer = load(str(folder), local_files_only=True, trust_remote_code=False)
    encode = functools.partial(tokenizer.encode, add_special_tokens=False)
    return encode, tokenizer.convert_tokens_to_ids


class Tokenizer:
    """A Hugging Face tokenizer, or openpi's SentencePiece model.

    `marker` is a (token, id) pair that identifies the right one.
    """

    def __init__(self, source: str, marker: tuple[str, int]) -> None:
        self.folder = folder = locate_tokenizer(source)
        try:
            self._encode, token_id = _load_tokenizer(folder)
        except Exception as error:  # its Rust half raises a bare Exception
            raise CheckpointError(
                f"Cannot load the tokenizer in {folder} ({first_line(error)}). Set `tokenizer` to "
                "a folder with tokenizer.json and tokenizer_config.json."
            ) from None
        if token_id(marker[0]) != marker[1]:
            raise CheckpointError(
                f"The tokenizer in {folder} belongs to another model: {marker[0]} is not its "
                f"token {marker[1]}. Set `tokenizer` to the one that the policy was trained with."
            )

    def encode(self, text: str) -> list[int]:
        """Return the token ids, without start or end tokens."""
        return self._encode(text)


@dataclass(frozen=True, eq=False)
class Prompt:
    """A prompt's token embeddings, left-padded if the backend needs fixed shapes."""

    embeddings: Tensor
    """The embeddings are [1, tokens, width], including the padding."""
    key_mask: Tensor | None
    """The mask is [1, tokens] and false for padding, or None where the backend needs none."""
    length: int
    """The number of tokens without the padding."""
    warnings: tuple[str, ...]

    def positions(self, first: int) -> Tensor:
        """Return position ids [1, tokens] that start at `first`. Padding does not advance them."""
        padding = self.embeddings.shape[1] - self.length
        return (torch.arange(-padding, self.length).clamp(min=0) + first)[None]

    def positions_after(self, leading: int) -> Tensor:
        """Return the position ids of a sequence that has `leading` tokens before this prompt."""
        return torch.cat([torch.arange(leading)[None], self.positions(leading)], dim=1)

    def mask_after(self, leading: int) -> Tensor | None:
        """Return the key mask of a sequence that has `leading` tokens before this prompt."""
        return (
            None
            if self.key_mask is None
            else functional.pad(self.key_mask, (leading, 0), value=True)
        )


class TokenTable:
    """The token embedding table. It stays on disk: a prompt needs some fifty rows of up to 2 GB.

    `names` are the tensors that may hold it, in order of preference.
    """

    def __init__(
        self, weights: Weights, names: Sequence[str], width: int, backend: Backend
    ) -> None:
        name = next(filter(weights.has, names), names[-1])
        weights.check(name, weights.size(name), width)
        weights.skip(*names)
        self._backend = backend
        self.rows = functools.lru_cache(maxsize=64)(functools.partial(weights.rows, name))

    def prompt(
        self, tokens: Sequence[int], limit: int, lost: str = "its end", *, keep_end: bool = False
    ) -> Prompt:
        """Embed up to `limit` tokens. `lost` tells the user what truncation removes."""
        warnings: tuple[str, ...] = ()
        if len(tokens) > limit:
            warnings = (
                f"The task is cut off: the prompt is longer than {limit} tokens, so the model "
                f"does not see {lost}. Shorten the task.",
            )
        kept = tuple(tokens[-limit:] if keep_end else tokens[:limit])
        embeddings = self.rows(kept)[None]
        length = self._backend.prompt_length(len(kept), limit)
        if length is None:
            return Prompt(embeddings, None, len(kept), warnings)
        # Padding goes in front, so that the last token is at a fixed place.
        padding = length - len(kept)
        key_mask = torch.arange(length)[None] >= padding
        return Prompt(functional.pad(embeddings, (0, 0, padding, 0)), key_mask, len(kept), warnings)
