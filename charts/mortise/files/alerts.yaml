# Prometheus rules, in which the chart replaces $namespace. Each has an entry in docs/alerts.md, and its cases in e2e/.
# A share counts only above 0.05 requests a second, or one failure on a quiet night would page someone.
groups:
  - name: mortise-services
    rules:
      - alert: MortiseGatewayDown
        expr: absent(up{namespace="$namespace", job="mortise-gateway"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No gateway answers
          description: Prometheus reaches no gateway in $namespace, so probably no client does.

      - alert: MortiseCompilerDown
        expr: absent(up{namespace="$namespace", job="mortise-compiler"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No grammar compiler answers
          description: Requests with a schema or tools that a gateway has not seen before get a 503.

      - alert: MortiseOperatorStalled
        expr: absent(time() - mortise_last_reconcile_timestamp_seconds{namespace="$namespace"} < 120)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The operator is down or cannot read the namespace
          description: Requests are served, but no model scales, wakes or changes.

      - alert: MortiseReconcileFailing
        expr: sum(rate(mortise_reconciles_total{namespace="$namespace", result="error"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The operator keeps failing to reconcile a model
          description: That model's status may be stale, and changes to it are not carried out.

      - alert: MortiseRedisFailing
        expr: sum by (component) (rate(mortise_redis_errors_total{namespace="$namespace"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.component }} cannot use Redis
          description: Grammars are compiled again, and each gateway counts the keys' limits alone. Only requests that refer to a stored response fail.

  - name: mortise-requests
    rules:
      - alert: MortiseServerErrors
        expr: |
          sum by (model) (rate(mortise_requests_total{namespace="$namespace", status=~"5.."}[5m]))
            / (sum by (model) (rate(mortise_requests_total{namespace="$namespace"}[5m])) > 0.05) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Requests for {{ or $labels.model "no known model" }} are failing
          description: "{{ $value | humanizePercentage }} of them end in a 5xx."

      - alert: MortiseOverloaded
        expr: |
          sum by (model) (rate(mortise_requests_total{namespace="$namespace", code="overloaded"}[5m]))
            / (sum by (model) (rate(mortise_requests_total{namespace="$namespace"}[5m])) > 0.05) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Requests for {{ or $labels.model "any model" }} are being shed
          description: "{{ $value | humanizePercentage }} of them are refused for a full queue."

      - alert: MortiseSlowFirstToken
        expr: |
          histogram_quantile(0.95,
            sum by (model, le) (rate(mortise_time_to_first_token_seconds_bucket{namespace="$namespace"}[5m]))) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} is slow to begin its replies"
          description: One request in twenty waits over {{ $value | humanizeDuration }} for its first token.

  - name: mortise-structured-output
    rules:
      - alert: MortiseRepliesRefused
        expr: |
          sum by (model) (rate(mortise_replies_total{namespace="$namespace", constraint!="none", outcome="refused"}[10m]))
            / (sum by (model) (rate(mortise_replies_total{namespace="$namespace", constraint!="none"}[10m])) > 0.05) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Constrained requests for {{ $labels.model }} are being refused
          description: "{{ $value | humanizePercentage }} have a constraint that does not compile, or output that cannot be made valid."

      - alert: MortiseRepliesCut
        expr: |
          sum by (model) (rate(mortise_replies_total{namespace="$namespace", constraint!="none", outcome="cut"}[10m]))
            / (sum by (model) (rate(mortise_replies_total{namespace="$namespace", constraint!="none"}[10m])) > 0.05) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Constrained replies of {{ $labels.model }} run out of tokens
          description: "{{ $value | humanizePercentage }} end in `length`, and cannot be parsed."

      - alert: MortiseCompilesFailing
        expr: |
          sum(rate(mortise_compile_duration_seconds_count{namespace="$namespace", artifact="text", outcome="failed"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Compile jobs keep failing through no fault of their constraints
          description: The requests with those constraints fail.

  - name: mortise-models
    rules:
      # From the gateways' own view, so that an operator that is absent or restarts cannot hide it or delay it.
      - alert: MortiseModelDown
        expr: |
          (
            max by (model) (mortise_model_broken{namespace="$namespace"}) == 1
            or sum by (model) (increase(mortise_unserved_requests_total{namespace="$namespace", outcome!="passed_on"}[2m])) > 0
            or sum by (model) (mortise_requests_held{namespace="$namespace"}) > 0
              and on () absent(time() - mortise_last_reconcile_timestamp_seconds{namespace="$namespace"} < 60)
          )
          and max by (model) (mortise_ready_workers{namespace="$namespace"}) == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} has no worker, and is broken or fails its requests"
          description: "`kubectl --namespace $namespace get modeldeployment {{ $labels.model }} -o wide` says why."

      - alert: MortiseModelUnavailable
        expr: |
          max by (model) (mortise_model_condition{namespace="$namespace", condition="Available", reason!="Stopped"}) == 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} answers no requests"
          description: "`kubectl --namespace $namespace get modeldeployment {{ $labels.model }} -o wide` says why."

      - alert: MortiseModelDegraded
        expr: |
          (
            max by (model) (mortise_model_condition{namespace="$namespace", condition="Ready"}) == 0
            or max by (model) (mortise_model_replicas{namespace="$namespace", state="ready"})
              < max by (model) (mortise_model_replicas{namespace="$namespace", state="desired"})
          )
          and max by (model) (mortise_model_condition{namespace="$namespace", condition="Available"}) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} lacks workers, or its rollout is stuck"
          description: "`kubectl --namespace $namespace get modeldeployment {{ $labels.model }} -o wide` says why."

      - alert: MortiseRequestsHeld
        expr: sum by (model) (mortise_requests_held{namespace="$namespace"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Requests keep waiting for {{ $labels.model }} to have a worker
          description: "{{ $value }} wait in the gateways. Each gets a 503 after its holdSeconds."

      # One crash shows for fifteen minutes, and so does not fire.
      - alert: MortiseWorkersLost
        expr: sum by (model) (rate(mortise_lost_workers_total{namespace="$namespace"}[15m])) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: Workers of {{ $labels.model }} keep dying or freezing under requests
          description: Their replies go on at another worker, if there is one.

      - alert: MortiseKvCacheTooSmall
        expr: |
          sum by (model) (rate(mortise_worker_preemptions_total{namespace="$namespace"}[5m]))
            / sum by (model) (rate(mortise_worker_queue_seconds_count{namespace="$namespace"}[5m])) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Workers of {{ $labels.model }} run out of KV pages
          description: For each request there are {{ $value | humanize }} preemptions, after which work is done again.
