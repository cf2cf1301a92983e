# One on-demand head, and from none to four spot workers with an L4 GPU each.
# Fill in each YOUR_ value as README.md shows, then from the checkout's root: ray up infra/gcp.yaml
cluster_name: czsl
auth_mode: token
max_workers: 4
idle_timeout_minutes: 5

provider:
  type: gcp
  project_id: YOUR_PROJECT
  region: us-central1  # the subnetwork and the disk types below repeat the region and the zone
  availability_zone: us-central1-a

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # keeps training off the driver's machine
    node_config:
      machineType: e2-standard-4  # 16 GB
      # Left to itself Ray takes the region's first subnet, and that of the default network accepts SSH from anywhere.
      networkInterfaces: &network
        - subnetwork: regions/us-central1/subnetworks/czsl
          accessConfigs: [{name: external, type: ONE_TO_ONE_NAT}]  # to download packages and weights
      disks:
        - boot: true
          autoDelete: true
          initializeParams:
            diskSizeGb: 150
            diskType: zones/us-central1-a/diskTypes/pd-balanced
            sourceImage: projects/ubuntu-os-cloud/global/images/family/ubuntu-2404-lts-amd64
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1, memory: 20000000000}  # of 32 GB; the rest is Ray's object store
    node_config:
      machineType: g2-standard-8
      guestAccelerators: [{acceleratorType: nvidia-l4, acceleratorCount: 1}]
      scheduling:
        provisioningModel: SPOT
        instanceTerminationAction: DELETE
        onHostMaintenance: TERMINATE
        automaticRestart: false
      networkInterfaces: *network
      disks:
        - boot: true
          autoDelete: true
          initializeParams:
            diskSizeGb: 100
            diskType: zones/us-central1-a/diskTypes/pd-balanced
            sourceImage: projects/ubuntu-os-accelerator-images/global/images/family/ubuntu-accelerator-2404-amd64-with-nvidia-580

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
