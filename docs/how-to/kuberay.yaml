# A Ray cluster for textmill on Kubernetes, with the KubeRay operator. It has not been run.
#
#   kubectl apply -f kuberay.yaml
#   kubectl port-forward service/textmill-head-svc 8265
#   textmill run news.yaml compute.ray=http://127.0.0.1:8265 'compute.data.resources={data: 1}' \
#     compute.train.device=cuda compute.train.workers=4 compute.train.threads=8
#
# Without `device=cuda` a model would train on a CPU, since there is no GPU node until one is asked for.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: textmill
spec:
  rayVersion: "2.61.0"
  enableInTreeAutoscaling: true
  headGroupSpec:
    rayStartParams: {num-cpus: "0", disable-usage-stats: "true"}  # it only runs the job's driver
    template:
      spec:
        serviceAccountName: textmill  # with access to the bucket, and the autoscaler's rights
        containers:
          - name: head
            image: &image registry.example.com/textmill:0.1.0  # pip install "textmill[cluster]"
            resources:
              limits: {cpu: 4, memory: 16Gi}
  workerGroupSpecs:
    - groupName: data
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {resources: '"{\"data\": 16}"'}
      template:
        spec:
          serviceAccountName: textmill
          containers:
            - name: worker
              image: *image
              resources:
                limits: {cpu: 16, memory: 64Gi, ephemeral-storage: 500Gi}
    - groupName: train
      minReplicas: 0
      maxReplicas: 2
      rayStartParams: {}
      template:
        spec:
          serviceAccountName: textmill
          containers:
            - name: worker
              image: *image
              resources:
                limits: {cpu: 32, memory: 256Gi, nvidia.com/gpu: 4, ephemeral-storage: 1Ti}
