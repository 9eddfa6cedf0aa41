{{- if not .Values.rbac.only }}
{{- $scaled := .Values.scaleOut.enabled }}
{{- $commands := ternary (merge (dict "beat" 1) .Values.scaleOut.replicas) (dict "up" 1) $scaled }}
{{- $name := include "limbo.name" . }}
{{- $env := dict "LIMBO_URL" .Values.url "LIMBO_REMEDIATION" .Values.remediation.enabled "LIMBO_CONFIG" "/etc/limbo/config/limbo.yaml" }}
{{- $_ := set $env "LIMBO_ALLOWED_HOSTS" (printf "%s,%[1]s.%s,%[1]s.%[2]s.svc,%[1]s.%[2]s.svc.cluster.local" $name .Release.Namespace) }}
{{- range $key, $value := .Values.env }}
{{- $_ := set $env $key $value }}
{{- end }}
{{- range $command, $replicas := $commands }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}{{ if $scaled }}-{{ $command }}{{ end }}
  labels: {{- include "limbo.labels" $ | nindent 4 }}
spec:
  replicas: {{ $replicas }}
  {{- if has $command (list "up" "beat" "worker") }}
  strategy:
    type: Recreate  # only one `up` or `beat` may run, and an old worker cannot read a new one's alert messages
  {{- end }}
  selector:
    matchLabels: {{- include "limbo.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $command }}
  template:
    metadata:
      labels: {{- include "limbo.labels" $ | nindent 8 }}
        app.kubernetes.io/component: {{ $command }}
      annotations:
        {{- /* Limbo reloads its config file. Only a variable that the file newly uses needs a restart, to be read from envSecret. */}}
        checksum/variables: {{ regexFindAll `\$\{\w+` (toJson $.Values.config) -1 | uniq | sortAlpha | toJson | sha256sum | quote }}
        {{- with $.Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false  # otherwise a Service named limbo would set LIMBO_PORT
      securityContext: {{- include "limbo.podSecurityContext" $ | nindent 8 }}
      {{- with $.Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ . | quote }}
        {{- end }}
      {{- end }}
      {{- range $key, $value := pick $.Values "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- if $value }}
      {{ $key }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      containers:
        - name: limbo
          {{- $tag := $.Values.image.tag | default $.Chart.AppVersion }}
          image: "{{ required "Set image.repository to where you pushed the image that the Dockerfile builds." $.Values.image.repository }}:{{ kindIs "string" $tag | ternary $tag (toJson $tag) }}"
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          args: [{{ $command }}]
          env:
            {{- range $key, $value := $env }}
            - name: {{ $key | quote }}
              value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
            {{- end }}
          {{- if or $scaled $.Values.envSecret }}
          envFrom:
            {{- if $scaled }}
            - secretRef:
                name: {{ required "Set scaleOut.secret to a Secret with DATABASE_URL, REDIS_URL and LIMBO_SECRET_KEY." $.Values.scaleOut.secret | quote }}
            {{- end }}
            {{- with $.Values.envSecret }}
            - secretRef:
                name: {{ . | quote }}
            {{- end }}
          {{- end }}
          ports:
            - {name: http, containerPort: 8000}
          startupProbe:  # database migrations run first, and can take minutes
            httpGet: {path: /healthz, port: http}
            periodSeconds: 3
            failureThreshold: 200
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
            periodSeconds: 20
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources: {{- toYaml $.Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/limbo/config, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if not $scaled }}
            - {name: data, mountPath: /data}
            {{- end }}
            {{- if $.Values.kubeconfigSecret }}
            - {name: kubeconfigs, mountPath: /etc/limbo/kubeconfigs, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
        - name: tmp
          emptyDir: {}
        {{- if not $scaled }}
        - name: data
          {{- if $.Values.persistence.enabled }}
          persistentVolumeClaim: {claimName: {{ $.Values.persistence.existingClaim | default $name | quote }}}
          {{- else }}
          emptyDir: {}
          {{- end }}
        {{- end }}
        {{- with $.Values.kubeconfigSecret }}
        - name: kubeconfigs
          secret: {secretName: {{ . | quote }}}
        {{- end }}
{{- end }}
{{- end }}
