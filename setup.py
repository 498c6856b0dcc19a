"""Build for pip and uv: run the same CMakeLists.txt as colcon and pack what it installs."""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from setuptools import Command, Distribution, setup

NAME = "vla_ros"
SITE_PACKAGES = "lib/python{}.{}/site-packages".format(*sys.version_info)


def ros_prefix() -> Path:
    """Where the ROS wheels are. In pip's isolated build environment that is not sys.prefix."""
    import ament_package

    return next(
        parent
        for parent in Path(ament_package.__file__).parents
        if (parent / "share" / "ament_cmake").is_dir()
    )


class InstallRosPackage(Command):
    """Add messages, type-support libraries and share/ to the wheel, relative to the prefix."""

    user_options = ()

    def initialize_options(self) -> None:
        self.install_dir = None

    def finalize_options(self) -> None:
        self.set_undefined_options("install", ("install_data", "install_dir"))

    def run(self) -> None:
        prefix = ros_prefix()
        env = dict(os.environ, AMENT_PREFIX_PATH=str(prefix), CMAKE_PREFIX_PATH=str(prefix))
        # A CMake cache would remember the previous, since deleted, build environment.
        with tempfile.TemporaryDirectory() as temp:
            build, stage = Path(temp, "build"), Path(temp, "stage")
            options = [
                "-GNinja",
                "-DBUILD_TESTING=OFF",
                "-DCMAKE_BUILD_TYPE=Release",
                f"-DCMAKE_INSTALL_PREFIX={stage}",
                f"-DPYTHON_INSTALL_DIR={SITE_PACKAGES}",
                f"-DPython3_EXECUTABLE={sys.executable}",
            ]
            subprocess.run(["cmake", "-S.", f"-B{build}", *options], env=env, check=True)
            subprocess.run(["cmake", "--build", build, "--target", "install"], env=env, check=True)

            # Keep only generated modules: setuptools ships (or links) the hand-written ones.
            for source in Path(NAME).rglob("*"):
                if source.is_file():
                    (stage / SITE_PACKAGES / source).unlink(missing_ok=True)
            junk = shutil.ignore_patterns("__pycache__", "*.egg-info")
            shutil.copytree(stage, self.install_dir, ignore=junk, dirs_exist_ok=True)

    def get_outputs(self) -> list[str]:
        return []


class RosDistribution(Distribution):
    def has_ext_modules(self) -> bool:  # tag the wheel with the interpreter and platform
        return True

    def has_data_files(self) -> bool:  # run install_data for a wheel ...
        return True

    has_data = has_data_files  # ... and for an editable install


if sys.platform == "linux" and platform.machine() == "x86_64":
    setup(distclass=RosDistribution, cmdclass={"install_data": InstallRosPackage})
else:  # No ROS wheels exist here, so the package comes without its nodes.
    shared = {"": "requirements-*.txt", "config": "*.*", "docs": "*.md"}
    setup(
        data_files=[
            (f"share/{NAME}/{folder}", [path.as_posix() for path in Path(folder).glob(pattern)])
            for folder, pattern in shared.items()
        ]
    )
