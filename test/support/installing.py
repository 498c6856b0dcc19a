"""Makes the modules in plugins/ look like an installed package."""

from pathlib import Path

PLUGINS = Path(__file__).with_name("plugins")


def install_plugin(folder, group, **entries):
    """Writes the metadata that pip would. Returns the folders to put on PYTHONPATH."""
    (metadata := folder / "site" / "toy-1.0.dist-info").mkdir(parents=True, exist_ok=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: toy\nVersion: 1.0\n")
    lines = [f"[{group}]", *(f"{name} = {value}" for name, value in entries.items())]
    with (metadata / "entry_points.txt").open("a") as file:
        file.write("\n".join([*lines, ""]))
    return [str(metadata.parent), str(PLUGINS)]
