#!/usr/bin/env bash
# Record, export, train, simulate, correct, export and train again. See docs/demonstrations.md.
#   training/record_and_improve/run.sh NEW_FOLDER
# It needs the `sim` extra, and `lerobot-train` on the PATH or in LEROBOT_TRAIN.
set -euo pipefail
here="$(cd "$(dirname "$0")" && pwd)"
mkdir "$1" && cd "$1"
export ROS_AUTOMATIC_DISCOVERY_RANGE=LOCALHOST
export ROS_DOMAIN_ID=$((${ROS_DOMAIN_ID:-0} == 101 ? 100 : 101))  # never that of your real robot
export PYTHONPATH="$here${PYTHONPATH:+:$PYTHONPATH}" HF_HUB_OFFLINE=1
robot=(--params-file "$here/robot.yaml")
episodes=(--task "Go around the obstacle to the goal" --verdict-topic /verdict --timeout 300)

stop_nodes() {
  for job in $(jobs -p); do kill "$job" || true; done
  wait
}
trap stop_nodes EXIT

train() {
  "${LEROBOT_TRAIN:-lerobot-train}" --dataset.repo_id=local/detour --dataset.root=dataset \
    --output_dir="$1" --steps=300 --batch_size=32 --dataloader_multiprocessing_context=fork \
    --policy.type=act --policy.device=cpu --policy.push_to_hub=false --policy.use_vae=false \
    --policy.chunk_size=10 --policy.n_action_steps=5 --policy.dropout=0 --policy.optimizer_lr=1e-3 \
    --policy.dim_model=64 --policy.dim_feedforward=128 --policy.n_heads=2 --policy.n_encoder_layers=2 \
    --policy.normalization_mapping="{STATE: MEAN_STD, ENV: MEAN_STD, ACTION: MEAN_STD}" \
    --policy.pretrained_backbone_weights=null
}

echo "1. Record demonstrations, and export them."
vla-ros simulate --robot-only "${robot[@]}" --seed 1000 &
python "$here/teacher.py" demonstrate &
vla-ros record "${robot[@]}" "${episodes[@]}" --count 12 --out demos
stop_nodes
vla-ros export demos "${robot[@]}" --max-gap 0.5 --out dataset

echo "2. Train, and simulate."
train first
vla-ros simulate "${robot[@]}" -p checkpoint:=first --episodes 50 --latency 0

echo "3. Run trials in which the teacher takes over, and add the corrections."
vla-ros simulate --robot-only "${robot[@]}" --seed 2000 &
vla-ros robot "${robot[@]}" -p checkpoint:=first &
python "$here/teacher.py" correct &
vla-ros wait --timeout 300
vla-ros enable --timeout 300
vla-ros trials "${robot[@]}" "${episodes[@]}" --count 8 --out trials
stop_nodes
vla-ros export trials "${robot[@]}" --corrections --successes --append --max-gap 0.5 --out dataset

echo "4. Train again, and simulate the same 50 scenes."
train second
vla-ros simulate "${robot[@]}" -p checkpoint:=second --episodes 50 --latency 0
