# Machines of your own, over SSH. Each needs make, rsync, tmux and the same release of Python, from
# 3.11 to 3.14. docs/clusters.md has the commands. Edit the lines marked EDIT.
cluster_name: raybeam-own
auth_mode: token

provider:
  type: local
  head_ip: 192.0.2.10  # EDIT: it runs trials too, unless `ray start` below gets --num-cpus=0
  worker_ips: [192.0.2.11, 192.0.2.12]  # EDIT

auth:
  ssh_user: ubuntu  # EDIT
  ssh_private_key: ~/.ssh/raybeam  # EDIT: a key for these machines alone, as the head gets a copy

# This checkout, and your corpora and search spaces. Run `ray` from the top of the checkout.
file_mounts:
  ~/raybeam/raybeam: raybeam
  ~/raybeam/searchspaces: searchspaces
  ~/raybeam/pyproject.toml: pyproject.toml
  ~/raybeam/Makefile: Makefile
  ~/raybeam/README.md: README.md
  ~/raybeam/LICENSE: LICENSE
  ~/inputs: inputs
rsync_exclude: [__pycache__]

setup_commands:
  # Add encoders, optuna, mlflow or wandb to EXTRAS if your sweeps need them.
  - make -C ~/raybeam install EXTRAS=aws
  - grep -q raybeam/.venv ~/.bashrc || echo 'source ~/raybeam/.venv/bin/activate' >> ~/.bashrc
head_setup_commands:
  - make -C ~/raybeam check-links

# `ray stop` ends all of this user's Ray processes on the machine.
head_start_ray_commands:
  - ray stop
  # Ray's newer autoscaler does not find the head among these machines, so no worker would join.
  - >-
    RAY_enable_autoscaler_v2=0 ray start --head --port=6379 --include-dashboard=false
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
