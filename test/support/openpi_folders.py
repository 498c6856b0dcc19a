"""openpi's packs, and changed copies of their folders."""

import json
import shutil

from support.packs import PARITY

LORA, ALOHA = "openpi/tiny_pi05_lora", "openpi/tiny_pi0"
CONFIGS = {LORA: "pi05_droid_finetune", ALOHA: "pi0_aloha"}
TOLERANCE = 2e-4  # openpi computes its time features in float32


def openpi_settings(pack, **changes):
    return {
        "checkpoint": str(PARITY / pack / "checkpoint"),
        "tokenizer": str(PARITY / pack / "tokenizer"),
        "openpi_config": CONFIGS[pack],
        "placement": "cpu",
        "precision": "float32",
        **changes,
    }


def copy_folder(pack, to):
    return shutil.copytree(PARITY / pack / "checkpoint", to)


def resave(pack, to, change=lambda arrays: None, driver="zarr"):
    """Save a pack's arrays again, after `change`, under paths that do not end in `value`."""
    import tensorstore

    from vla_ros.checkpoints.formats.openpi.orbax import OrbaxArrays

    source = OrbaxArrays(PARITY / pack / "checkpoint/params")
    arrays = {path: source.read(path) for path in source.paths}
    change(arrays)
    shutil.copytree(PARITY / pack / "checkpoint/assets", to / "assets")
    tree, transaction = {}, tensorstore.Transaction()
    base = {"driver": "file", "path": f"{to}/params/"}
    store = tensorstore.KvStore.open({"driver": "ocdbt", "base": base}).result()
    for path, values in arrays.items():
        keys = ["params", *path.split("/")]
        tree[str(tuple(keys))] = {"key_metadata": [{"key": key} for key in keys]}
        tensorstore.open(
            {"driver": driver},
            kvstore=store / f"{'.'.join(keys)}/",
            create=True,
            transaction=transaction,
            dtype=values.dtype,
            shape=values.shape,
            # The chunks at the end of the last axis are partly empty.
            chunk_layout=tensorstore.ChunkLayout(chunk_shape=[*values.shape[:-1], 50]),
        ).result().write(values).result()
    transaction.commit_sync()
    metadata = {"tree_metadata": tree, "use_zarr3": driver == "zarr3"}
    (to / "params/_METADATA").write_text(json.dumps(metadata))
    return to
