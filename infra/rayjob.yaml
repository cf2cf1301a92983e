# One sweep on a Ray cluster of its own, with from none to four GPU pods. It needs KubeRay 1.6 or newer.
# Fill in each YOUR_ value as README.md shows, then: kubectl apply -f infra/rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: czsl-sweep
spec:
  entrypoint: >-
    python /home/ray/czsl/experiments/sweep_eva.py --gpus-per-worker 1 --trials 20 --epochs 10
    --data s3://YOUR_BUCKET/photos --storage s3://YOUR_BUCKET/runs --tracking-uri http://YOUR_MLFLOW_IP:5000
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600  # time to read the head's logs
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token  # KubeRay makes the token, and keeps it in a Secret
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 300
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams:
        num-cpus: "0"  # keeps training off the driver's pod
        disable-usage-stats: "true"
      template:
        spec:
          serviceAccountName: czsl-head  # only the head reads and writes the bucket
          containers:
            - name: ray-head
              image: &image YOUR_IMAGE
              resources:  # fits a machine with 4 cores, 16 GB and a disk of 100 GB, beside the autoscaler's container
                requests: {cpu: "2", memory: 11Gi, ephemeral-storage: 30Gi}
                limits: {cpu: "4", memory: 11Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            # To use spot machines, add your node pool's nodeSelector and toleration.
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: ray-worker
                image: *image
                resources:  # fits a machine with 8 cores, 32 GB and a disk of 100 GB
                  requests: {cpu: "6", memory: 24Gi, ephemeral-storage: 30Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
