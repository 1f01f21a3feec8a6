# replicas: a Deployment of equal servers behind one name.
# shards: a StatefulSet whose servers each keep a part of every model on a volume of their own.
mode: replicas
# How many servers. After a change to the number of shards, load the models again.
count: 2

image:
  repository: sidewarp
  # By default the release and the Dockerfile's target for gpu.vendor, such as 0.1.0-cuda.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

gpu:
  # none, nvidia or amd. A server whose GPU does not work exits; it does not fall back to the CPU.
  vendor: none
  # For each server.
  count: 1
  # By default nvidia.com/gpu or amd.com/gpu. A partition has a name such as nvidia.com/mig-3g.40gb.
  resource: ""

# The server sizes its pools and threads by the limits.
resources:
  requests: {cpu: 2}
  limits: {memory: 16Gi}

# Further flags of sidewarp-server, without their dashes, such as {kv-memory: 8GiB}.
flags: {}

# What every replica loads at start.
models:
  # A volume's source, such as {persistentVolumeClaim: {claimName: models, readOnly: true}}.
  volume: {}
  # Each model's path in that volume, such as {shop: shop.safetensors}.
  files: {}

# Each shard's volume. It holds two versions of its part of each model, and their writes.
storage:
  size: 50Gi
  className: ""

tls:
  # A Secret with tls.crt and tls.key.
  secret: ""
  # Take only clients with a certificate from the authority in that Secret's ca.crt.
  mutual: false

tokens:
  # A Secret, and its key that holds the lines `compute TOKEN` and `admin TOKEN`.
  secret: ""
  key: tokens

# How long a server may take to load its models.
startupSeconds: 600
# How long a server that is told to stop goes on taking calls, and then has to finish them.
drainDelaySeconds: 5
drainSeconds: 20
# Replicas: clients look for new pods when a connection ends, so connections are ended at this age.
maxConnectionAgeSeconds: 60
# How long a new pod serves before an update stops the next old one. It must outlast DNS caches.
minReadySeconds: 30

# Replicas only. It needs monitoring.serviceMonitor and deploy/prometheus-adapter.yaml.
autoscaling:
  enabled: false
  min: 2
  max: 8
  # The mean wait in the queue to aim for.
  queueWaitMilliseconds: 2
  behavior:
    # Near full load the wait grows much faster than the load, so it overstates what is needed.
    scaleUp:
      policies: [{type: Pods, value: 2, periodSeconds: 60}]
    # A pod that goes takes its KV caches with it.
    scaleDown:
      stabilizationWindowSeconds: 600
      policies: [{type: Pods, value: 1, periodSeconds: 120}]

disruptionBudget:
  enabled: true
  maxUnavailable: 1

monitoring:
  # These two need the Prometheus operator.
  serviceMonitor: false
  alerts: false
  # A ConfigMap with the label that Grafana's dashboard sidecar looks for.
  dashboard: false
  interval: 15s
  # The labels by which your Prometheus selects ServiceMonitors and PrometheusRules.
  labels: {}
  # A key of tokens.secret that holds one of the tokens alone. /metrics then wants a token.
  tokenKey: ""

# For AMD, the id of the nodes' group `render`, which owns /dev/kfd.
supplementalGroups: []
podLabels: {}
podAnnotations: {}
# Further fields of the pods' spec: nodeSelector, tolerations, affinity, topologySpreadConstraints,
# priorityClassName, runtimeClassName and serviceAccountName.
placement: {}
