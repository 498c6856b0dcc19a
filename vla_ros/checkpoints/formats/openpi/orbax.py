"""Read the arrays of an Orbax checkpoint with tensorstore, which is all that Orbax stores with."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vla_ros.checkpoints.files import check_downloaded, read_json
from vla_ros.core.errors import CheckpointError, first_line
from vla_ros.core.observation import Array

METADATA = "_METADATA"


class OrbaxArrays:
    """The arrays in a params/ folder, by paths such as `action_in_proj/kernel`.

    Listing them needs no tensorstore.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._metadata = read_json(folder / METADATA)
        try:
            entries = self._metadata["tree_metadata"].values()
            keys = [[str(each["key"]) for each in entry["key_metadata"]] for entry in entries]
        except (KeyError, TypeError, AttributeError):
            raise CheckpointError(
                f"{folder / METADATA} does not list arrays as Orbax does. Restore it."
            ) from None
        # The trainer's paths end in `value`, and those of the base models do not.
        self._keys = {
            "/".join(key).removeprefix("params/").removesuffix("/value"): ".".join(key)
            for key in keys
        }
        self.paths = sorted(self._keys)

    def files(self) -> list[Path]:
        """Return the files that hold the arrays' values."""
        patterns = ("manifest.ocdbt", "d/*", "ocdbt.process_*/d/*")
        files = [path for pattern in patterns for path in sorted(self.folder.glob(pattern))]
        for path in (self.folder / patterns[0], *files):
            check_downloaded(path)
        return [self.folder / METADATA, *files]

    def describe(self, path: str) -> tuple[str, tuple[int, ...]]:
        """Return an array's dtype and shape. The metadata has only the shape of a device's part."""
        with self._opened(path) as array:
            return array.dtype.name, tuple(array.shape)

    def read(self, path: str) -> Array:
        with self._opened(path) as array:
            return array.read().result()

    def chunks(self, path: str) -> Iterator[tuple[tuple[slice, ...], Array]]:
        """Yield the region and values of each stored chunk, which is the least that can be read."""
        with self._opened(path) as array:
            sides = [
                [slice(start, min(start + step, size)) for start in range(0, size, step)]
                for size, step in zip(array.shape, array.chunk_layout.read_chunk.shape, strict=True)
            ]
            for region in itertools.product(*sides):
                yield region, array[region].read().result()

    @contextmanager
    def _opened(self, path: str) -> Iterator[Any]:
        try:
            import tensorstore  # here, since few checkpoints need it and it is large
        except ImportError:
            raise CheckpointError(
                f"Reading {self.folder} needs tensorstore. Run `pip install tensorstore` for the "
                "policy's interpreter (`python`)."
            ) from None
        # As a URL, the folder's name could not hold a space, # or %.
        base = {"driver": "file", "path": f"{self.folder.resolve()}/"}
        spec = {
            "driver": "zarr3" if self._metadata.get("use_zarr3") else "zarr",
            "kvstore": {"driver": "ocdbt", "base": base, "path": self._keys[path]},
            # Where every chunk was stored, one that is absent is lost, and not zero.
            "fill_missing_data_reads": not self._metadata.get(
                "store_array_data_equal_to_fill_value"
            ),
        }
        try:
            yield tensorstore.open(spec, open=True, read=True).result()
        except ValueError as error:
            cause = first_line(error).partition(" [")[0]
            raise CheckpointError(
                f"Cannot read the array {path} in {self.folder} ({cause}). A file is missing or "
                "damaged: copy or download the whole folder again."
            ) from None
