# A Ray cluster on AWS: a CPU head, and GPU workers that come when a job needs them. docs/cluster.md has the steps.
# Replace my-bucket, and create the two instance profiles with jobs/cluster/roles.yaml.
cluster_name: bq
max_workers: 6
idle_timeout_minutes: 10  # above the pauses between a job's stages

provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: rayproject/ray:2.61.0-py314-gpu
  container_name: bq
  run_options:
    - --env BQ_STORAGE=s3://my-bucket/runs
    - --env RAY_AUTH_MODE=token  # `ray up` gives every node the token in your ~/.ray/auth_token
    - --ulimit nofile=65536:65536

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 8}
    node_config:
      <<: &machine
        # The host only brings Docker and the NVIDIA driver. To pin it too, put an AMI of your region here.
        ImageId: resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id
        MetadataOptions: {HttpTokens: required, HttpPutResponseHopLimit: 2}
        BlockDeviceMappings:
          - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}}
      InstanceType: m6i.2xlarge
      IamInstanceProfile: {Name: bq-head}
  gpu:
    min_workers: 0
    max_workers: 6
    resources: {CPU: 8, GPU: 1}
    node_config: &gpu
      <<: *machine
      InstanceType: g5.2xlarge
      IamInstanceProfile: {Name: bq-worker}
  gpu-spot:
    min_workers: 0
    max_workers: 0  # for spot instances, swap this with the number above
    resources: {CPU: 8, GPU: 1}
    node_config:
      <<: *gpu
      InstanceMarketOptions: {MarketType: spot}

file_mounts:
  /home/ray/bq: .
rsync_exclude: ["**/.git", "**/.git/**"]
rsync_filter: [.gitignore]

setup_commands:
  - pip install --constraint /home/ray/bq/constraints.txt /home/ray/bq
head_setup_commands:
  - python -m spacy download en_core_web_sm-3.8.0 --direct

# The dashboard and the Jobs API listen on loopback. `ray dashboard cluster.yaml` brings them to you over SSH.
head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
