image:
  repository: ""  # required: build the Dockerfile, and push it where the cluster can pull it
  tag: ""  # defaults to the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []  # names of image pull Secrets

# The URL that browsers use for Limbo, including any path prefix. The default works with `kubectl port-forward`.
url: http://127.0.0.1:8000

# This cluster's name in pages and alerts. History is stored under this name.
clusterName: in-cluster

# The config file's content. Its receivers can use ${VARIABLES} from envSecret.
# Limbo reloads it without a restart, once the kubelet has updated the volume.
config: {}

# More environment variables, such as LIMBO_STUCK_AFTER: 10m.
env: {}

# A Secret whose keys become environment variables.
envSecret: ""

# A Secret mounted at /etc/limbo/kubeconfigs, for the other clusters that config.clusters names.
kubeconfigSecret: ""

rbac:
  # true: install only the ServiceAccount, its roles and a token, for a cluster that Limbo watches from elsewhere.
  only: false
  # true: Limbo can list every kind, including Secrets and kinds that are installed later. Limbo requests only the
  # metadata of Secrets, but RBAC has no metadata-only permission, so its token could read their values.
  # false: Limbo cannot list Secrets. It can list the API groups that exist when you run `helm install` or
  # `helm upgrade`, and those in extraGroups.
  secrets: false
  extraGroups: []
  # Many controllers report a failing cleanup only in their log. `get` on pods/log lets Limbo quote those lines.
  # It is off by default, because RBAC cannot limit it to controllers: the token could read every application's log.
  # true grants it in every namespace. Prefer logNamespaces, which grants it only in these existing namespaces.
  logs: false
  logNamespaces: []  # such as [argocd, crossplane-system, kube-system]

remediation:
  # Lets users with the operator role apply remedies. Grants Limbo patch and delete on every kind that it can list.
  enabled: false
  # Send writes as the signed-in user, so that the user's own RBAC permissions apply.
  impersonate: false

# false: one pod, with SQLite on a volume. true: web, watch, worker and beat pods, on your own PostgreSQL and Redis.
scaleOut:
  enabled: false
  secret: ""  # required: a Secret with DATABASE_URL, REDIS_URL and LIMBO_SECRET_KEY
  replicas:
    web: 2
    watch: 2
    worker: 2

# The volume for SQLite. Not used when scaleOut.enabled is true.
persistence:
  enabled: true
  # History may use 40% of this, unless config.retention.history_size is set. With existingClaim, give that claim's size.
  size: 5Gi
  storageClass: ""
  existingClaim: ""
  keep: true  # keep the PersistentVolumeClaim, which contains the audit log, after `helm uninstall`

service:
  type: ClusterIP
  port: 8000

# An Ingress for the host and path in `url`.
ingress:
  enabled: false
  className: ""
  annotations: {}
  tlsSecret: ""

# A ServiceMonitor for the Prometheus Operator. envSecret must contain LIMBO_METRICS_TOKEN.
serviceMonitor:
  enabled: false
  labels: {}

resources:
  requests:
    cpu: 100m
    memory: 256Mi
  limits:
    memory: 1Gi

# On OpenShift, which assigns its own IDs, the three values of 10001 are left out.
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
