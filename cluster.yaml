# GPU spot workers on AWS, which scale from zero. docs/clusters.md has the commands.
# Look over the lines marked EDIT. This file has not been run on AWS.
cluster_name: raybeam
auth_mode: token

max_workers: &max_workers 8  # EDIT: the most GPU instances to pay for at once
upscaling_speed: 8
idle_timeout_minutes: 5  # for workers; the head runs until `ray down`

# Ray makes a security group that lets in SSH, and the cluster's own nodes.
provider:
  type: aws
  region: us-east-1  # EDIT: your bucket's region, and zones of it that offer g6 instances
  availability_zone: us-east-1a,us-east-1b,us-east-1c,us-east-1d
  cache_stopped_nodes: false  # end instances, where Ray would only stop them

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # so that it runs no trials
    max_workers: 0
    node_config:
      InstanceType: m7i.large
      # Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu 24.04), in any region. Ray's default
      # is an Ubuntu 18.04, too old for torch.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      IamInstanceProfile: {Name: raybeam-head}  # made by clusters/aws-access.yaml
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 150, VolumeType: gp3, DeleteOnTermination: true}
  gpu:
    resources: {CPU: 8, GPU: 1}  # those of the instance type; each trial takes a core
    min_workers: 0
    max_workers: *max_workers
    node_config:
      InstanceType: g6.2xlarge  # one L4 with 24 GB
      InstanceMarketOptions: {MarketType: spot}
      ImageId: *image
      IamInstanceProfile: {Name: raybeam-worker}
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings: *disk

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

# pyproject.toml pins Ray. Each list below replaces a default of Ray's: those would install a nightly
# build, and serve the dashboard on all interfaces.
setup_commands:
  - >-
    for try in $(seq 30); do sudo apt-get update -qq
    && sudo apt-get install -qq -y g++ make python3-venv tmux && break; sleep 10; done
  # Add encoders, optuna, mlflow or wandb to EXTRAS if your sweeps need them.
  - make -C ~/raybeam install EXTRAS=aws PYTHON=/usr/bin/python3
  - grep -q raybeam/.venv ~/.bashrc || echo 'source ~/raybeam/.venv/bin/activate' >> ~/.bashrc
  # The image puts its own cuDNN and cuBLAS on this path, where they would hide torch's.
  - grep -qx 'unset LD_LIBRARY_PATH' ~/.bashrc || echo 'unset LD_LIBRARY_PATH' >> ~/.bashrc
head_setup_commands:
  - make -C ~/raybeam check-links
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; ray start --head --port=6379 --include-dashboard=false --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
