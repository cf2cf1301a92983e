# One on-demand head, and from none to four spot workers with an L4 GPU each.
# Fill in each YOUR_ value as README.md shows, then from the checkout's root: ray up infra/aws.yaml
cluster_name: czsl
auth_mode: token
max_workers: 4
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  availability_zone: us-west-2a,us-west-2b,us-west-2c
  cache_stopped_nodes: false  # the disk of a stopped machine is still billed

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # keeps training off the driver's machine
    node_config:
      InstanceType: m6i.xlarge  # 16 GB
      <<: &every_node
        ImageId: YOUR_AMI
        # If a node type names no group, Ray makes one that accepts SSH from anywhere.
        SecurityGroupIds: [YOUR_SECURITY_GROUP]
        MetadataOptions: {HttpTokens: required}
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1, memory: 20000000000}  # of 32 GB; the rest is Ray's object store
    node_config:
      InstanceType: g6.2xlarge
      InstanceMarketOptions: {MarketType: spot}
      <<: *every_node

file_mounts:  # the paths on the right are relative to the checkout's root
  ~/czsl-node/requirements.txt: infra/requirements.txt
  ~/czsl-node/setup-node.sh: infra/setup-node.sh

# Ray's defaults for these would install a nightly Ray and serve the dashboard on every address.
setup_commands:
  - bash ~/czsl-node/setup-node.sh
head_setup_commands: []
head_start_ray_commands:  # `ray up` selects autoscaler v2
  - ray stop
  - >-
    ulimit -n 65536;
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
