# ModelDeployments to create with the release, each a name and its spec. `kubectl apply` works as well.
#   smol:
#     model: HuggingFaceTB/SmolLM2-1.7B-Instruct
models: {}

# More namespaces to serve, which must exist. Their models are named NAMESPACE/NAME.
teams: []

# The start of every object's name, instead of the release's name.
fullnameOverride: ""
# For every object of the chart, and for the workers.
commonLabels: {}
# More objects to create with the release. Each is a template, as an object or a string.
extraObjects: []

global:
  # Takes the place of the registry's host in the name of every image below, such as for a mirror.
  imageRegistry: ""
  # Added to image.pullSecrets.
  imagePullSecrets: []

image:
  # Images are named REGISTRY/gateway:TAG and so on, as `make images` builds them.
  registry: localhost/mortise
  # By default, the chart's appVersion.
  tag: ""
  # By image, such as {gateway: "sha256:…", worker-cuda: "sha256:…"}.
  digests: {}
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# debug, info, warning or error. Workers follow a change with no restart.
logLevel: info
# json or text.
logFormat: json

# Calls between the services carry this token.
serviceToken:
  enabled: true
  # By default a token is generated, and kept across upgrades.
  value: ""
  # A Secret of your own, with the token under `token`.
  existingSecret: ""

# TLS between the services. For clients, see ingress.tlsSecret.
tls:
  enabled: false
  # A Secret with tls.crt, tls.key and ca.crt, for the DNS name `mortise`. By default a certificate good for
  # ten years is generated, and kept across upgrades.
  existingSecret: ""

# Traces, for every service.
otel:
  # An OTLP receiver, such as http://collector.monitoring:4318. Without one, no trace is sent.
  endpoint: ""
  # http/protobuf or grpc. By default it is grpc if the endpoint's port is 4317, and otherwise http/protobuf.
  protocol: ""
  # The share of requests that is traced, unless the caller's traceparent decides.
  sampleRatio: 0.1
  # Any other OTEL_* variables, as in a pod. They override those above.
  env: []

monitoring:
  # ConfigMaps for Grafana's dashboard sidecar.
  dashboards:
    enabled: true
    # For a sidecar that watches only its own namespace. By default, the release's.
    namespace: ""
    labels: {grafana_dashboard: "1"}
    # Such as {grafana_folder: Mortise}.
    annotations: {}
  # These two need the Prometheus operator's CRDs. It often selects by a label, such as {release: kube-prometheus-stack}.
  serviceMonitor:
    enabled: false
    labels: {}
    interval: 15s
  alerts:
    enabled: false
    labels: {}
    # Added to every alert, for routing.
    ruleLabels: {}
    # Names of alerts to leave out.
    disabled: []
    # By alert, such as {MortiseSlowFirstToken: {threshold: 30, for: 5m, severity: critical}}.
    overrides: {}
    # Where docs/alerts.md is published. Each alert then links to its entry.
    runbookUrl: ""

# The gateway, compiler, operator and redis sections also take podLabels, podAnnotations, nodeSelector, tolerations,
# affinity, topologySpreadConstraints, priorityClassName, env, extraVolumes, extraVolumeMounts, and an image that
# overrides the one above.
gateway:
  replicas: 2
  # A HorizontalPodAutoscaler instead of `replicas`. A gateway uses about one core at most.
  autoscaling:
    enabled: false
    minReplicas: 2
    maxReplicas: 10
    targetCpu: 600m
  serviceAccount:
    annotations: {}
  apiKey:
    # With false, anyone who can reach the gateway can use it.
    enabled: true
    # By default a key is generated, and kept across upgrades.
    value: ""
    # A Secret of your own, with a key under `api-key`, named keys under `keys.yaml`, or both.
    existingSecret: ""
  # More keys, by name. Every field is optional: without `key`, one is generated and kept across upgrades.
  # `previousKey` is accepted as well, under the same limits, while clients move to a new one.
  #   search: {models: [smol], requestsPerMinute: 600, tokensPerMinute: 200000}
  #   batch: {models: ["team-a/*"], priority: -1, tokensPerDay: 50000000}
  # With apiKey.existingSecret, each one's key is that Secret's entry `key-NAME`.
  keys: {}
  # Origins whose pages may call the API from a browser, such as https://app.example.com. The playground needs none.
  corsOrigins: []
  # The Responses API keeps conversations in Redis for `previous_response_id`, for so many seconds after their last use.
  # With 0 seconds it keeps none. Together they take at most `size`, and at most a quarter of redis.maxMemory.
  storedResponses:
    seconds: 86400
    size: 64Mi
  # Write prompts to the log.
  logPrompts: false
  # The only Secrets that the gateway may read, for a model's upstream.apiKeySecret. One can hold many keys.
  upstreamSecrets: [upstream-keys]
  # While a model has no ready worker, each gateway holds this many requests, each for this long.
  holdRequests: 256
  holdSeconds: 600
  # How long a gateway that is being replaced may take to finish its requests.
  drainSeconds: 120
  # Limit the gateway's writes to the annotation that wakes a model. It needs the right to create cluster-wide objects.
  admissionPolicy: true
  service:
    type: ClusterIP
    port: 80
    loadBalancerClass: ""
    annotations: {}
  podDisruptionBudget:
    enabled: true
    maxUnavailable: 1
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}

compiler:
  replicas: 1
  # How long the cluster's DNS caches an answer. A compiler that is being replaced serves until its successor is known.
  dnsCacheSeconds: 30
  podDisruptionBudget:
    enabled: true
    maxUnavailable: 1
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 4Gi}

operator:
  # Of several, one acts and the others stand by.
  replicas: 1
  # How many sleeping models may be woken at once to try a new pod template.
  concurrentTrials: 2
  # Let it read nodes, which a model's rollout.surgeOnDrain needs. This takes a ClusterRole, so by default it is as
  # hooks.applyCrd.
  # readNodes: true
  serviceAccount:
    annotations: {}
  resources:
    requests: {cpu: 20m, memory: 96Mi}
    limits: {memory: 512Mi}

# For the workers of every model. A change here replaces them all.
worker:
  # Whole image names, instead of REGISTRY/worker:TAG and REGISTRY/worker-cuda:TAG.
  image: ""
  cudaImage: ""
  # Such as HF_ENDPOINT or HTTPS_PROXY.
  env: []
  # For each resource of which a model names neither a request nor a limit.
  resources:
    requests: {cpu: 100m, memory: 1Gi}
  # Laid over every worker's pod, as a model's own podTemplate is. This section also takes podLabels, podAnnotations,
  # nodeSelector, tolerations, affinity, priorityClassName and serviceAccountName, as short forms.
  podTemplate: {}

# For models with `engine: vllm`. A change here replaces their workers.
vllm:
  image: docker.io/vllm/vllm-openai:v0.32.0
sidecar:
  # A whole image name, instead of REGISTRY/sidecar:TAG.
  image: ""
  resources:
    requests: {cpu: 500m, memory: 512Mi}
    limits: {memory: 2Gi}

# Compiled grammars, stored responses, and the counters of the keys' limits. All can be lost, so it has no volume.
redis:
  # With false and no external Redis, workers pull from the compiler's memory, and each gateway counts by itself.
  enabled: true
  image: docker.io/library/redis:7.2-alpine
  # Past this, the least recently used grammars are dropped. Keep it well under the memory limit.
  maxMemory: 256mb
  # By default a password is generated, and kept across upgrades. Letters, digits and -._~ only.
  password: ""
  # A Secret of your own, with the password under `password`.
  existingSecret: ""
  resources:
    requests: {cpu: 20m, memory: 64Mi}
    limits: {memory: 512Mi}
  # Setting url or existingSecret here replaces the bundled Redis.
  external:
    # redis://… or, for TLS, rediss://…, of Redis or Valkey. For a cluster, give any of its nodes.
    url: ""
    # A Secret with the URL under `url`.
    existingSecret: ""
    # A Secret with a private CA under `ca.crt`. A URL from existingSecret must then have no query.
    caSecret: ""

ingress:
  enabled: false
  # By default, the cluster's default class.
  className: ""
  # Without one, every host name matches.
  host: ""
  # It is not rewritten. /v1 exposes the API without the playground.
  path: /
  # A kubernetes.io/tls Secret for the host.
  tlsSecret: ""
  # Added to the chart's own, which turn off buffering and lengthen timeouts.
  annotations: {}

# A Gateway API route, instead of the Ingress or beside it.
httpRoute:
  enabled: false
  # Such as [{name: public, namespace: gateways}].
  parentRefs: []
  hostnames: []
  annotations: {}

networkPolicy:
  enabled: true
  # NetworkPolicy peers that may reach the gateway's API. Empty admits all.
  gatewayFrom: []
  # Peers that may read the metrics. Empty admits none.
  metricsFrom:
    - namespaceSelector: {}
      podSelector:
        matchLabels: {app.kubernetes.io/name: prometheus}

hooks:
  # Update the CRD on `helm upgrade`. It needs the right to create a ClusterRole.
  applyCrd: true
  # End `helm upgrade` only once the new operator has seen every model, so that `kubectl wait` can follow it.
  awaitOperator: true
  # On `helm uninstall`, remove the workers of ModelDeployments that the release does not own.
  removeWorkers: true
  # For the hooks' pods and that of `helm test`, such as {sidecar.istio.io/inject: "false"}.
  podLabels: {}
  podAnnotations: {}

# OpenShift gives pods their ids, so there the three below are left out. `auto` asks the cluster.
openShift: auto
# For every pod, workers included. These meet the `restricted` Pod Security level.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
