# The environments that CI tests in beside .venv. Each is made again when its recipe changes.
cache="${XDG_CACHE_HOME:-$HOME/.cache}/vla_ros"
old_torch="$cache/torch-2.4.1"
python_310="$cache/python-3.10"
jazzy="$cache/jazzy"
lerobot="$cache/lerobot"
recipe="$(cat .ci/environments.sh .ci/*.txt requirements-*.txt constraints.txt \
  vla_ros/families/lerobot_engine/requirements.txt | sha256sum)"
mkdir -p "$cache"

# The nodes rightly stop when a loaded virtual machine stands still for a second. So what fails
# beside other tests is run once more, alone, and the log shows both runs.
again_alone=(--last-failed --numprocesses 0)

is_current() { [ "$(cat "$1/.recipe" 2>/dev/null)" = "$recipe" ]; }
mark_current() { echo "$recipe" > "$1/.recipe"; }

# The tests compile the modules that they import, which are a small part of those installed.
export PIP_COMPILE=false
from_conda() { rm -rf "$1" && micromamba create --quiet --no-pyc -y -c conda-forge -p "$@" pip; }
pip_install() { "$1/bin/python" -m pip install --quiet "${@:2}"; }

# torch-directml pins torch 2.4.1, so the Cosmos worker is also tested on that version.
make_old_torch() {
  is_current "$old_torch" && return
  from_conda "$old_torch" python=3.11 pytorch-cpu=2.4.1 numpy &&
    pip_install "$old_torch" -c constraints.txt --no-deps safetensors &&
    mark_current "$old_torch"
}

# Humble's Python and NumPy, the oldest torch that we take, and no ROS.
make_python_310() {
  is_current "$python_310" && return
  from_conda "$python_310" python=3.10 pytorch-cpu=2.10 numpy=1.26 &&
    pip_install "$python_310" -c .ci/constraints-3.10.txt -r requirements-commands.txt -r .ci/tests.txt &&
    pip_install "$python_310" -c .ci/constraints-3.10.txt --no-deps openpi-client &&
    mark_current "$python_310"
}

# The same, with Jazzy and colcon.
make_jazzy() {
  is_current "$jazzy" && return
  "$python_310/bin/python" -m venv --clear --system-site-packages "$jazzy" &&
    pip_install "$jazzy" -c .ci/constraints-3.10.txt -r .ci/jazzy.txt &&
    mark_current "$jazzy"
}

# The real lerobot library. With conda-forge's CPU torch it takes 2.5 GB, and not three times that.
make_lerobot() {
  is_current "$lerobot" && return
  from_conda "$lerobot" python=3.12 pytorch-cpu=2.10 "torchvision=0.25=cpu*" numpy=2.2 &&
    pip_install "$lerobot" -c .ci/constraints-lerobot.txt -r .ci/lerobot.txt &&
    mark_current "$lerobot"
}
