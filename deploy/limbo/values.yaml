image:
  repository: ""  # required: build the Dockerfile, and push it where the cluster can pull it
  tag: ""  # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []  # names

# Where browsers reach Limbo, with any path prefix. The default suits `kubectl port-forward`.
url: http://127.0.0.1:8000

# What this cluster is called in pages and alerts. History is kept by name.
clusterName: in-cluster

# The config file's content. Its receivers may name ${VARIABLES} from envSecret.
config: {}

# More settings, such as LIMBO_STUCK_AFTER: 10m.
env: {}

# A Secret whose keys become variables.
envSecret: ""

# A Secret mounted at /etc/limbo/kubeconfigs, for the other clusters that config.clusters names.
kubeconfigSecret: ""

rbac:
  # Kubernetes has no right to list only Secrets' metadata, so this lets Limbo's token read their values.
  # Limbo asks only for metadata. On: every kind is covered, future ones too. Off: Secrets are left out, and
  # Limbo may list the API groups that exist at each `helm install` or `helm upgrade`, and extraGroups.
  secrets: false
  extraGroups: []

remediation:
  # Lets operators apply remedies, and gives Limbo the right to patch and delete whatever it may list.
  enabled: false
  # Write as the signed-in user, so that the cluster's RBAC has the last word.
  impersonate: false

# Off: one pod, with SQLite on a volume. On: web, watch, worker and beat, on your PostgreSQL and Redis.
scaleOut:
  enabled: false
  secret: ""  # required: holds DATABASE_URL, REDIS_URL and LIMBO_SECRET_KEY
  replicas:
    web: 2
    watch: 2
    worker: 2

# Unused when scaled out.
persistence:
  enabled: true
  size: 5Gi
  storageClass: ""
  existingClaim: ""
  keep: false  # leave the claim, and so the audit log, behind on `helm uninstall`

service:
  type: ClusterIP
  port: 8000

# For the host and path of `url`.
ingress:
  enabled: false
  className: ""
  annotations: {}
  tlsSecret: ""

# For the Prometheus operator. envSecret must hold LIMBO_METRICS_TOKEN.
serviceMonitor:
  enabled: false
  labels: {}

resources:
  requests:
    cpu: 100m
    memory: 256Mi
  limits:
    memory: 1Gi

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault

serviceAccountAnnotations: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
