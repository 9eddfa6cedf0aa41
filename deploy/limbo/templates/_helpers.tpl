{{- define "limbo.name" -}}
{{- ternary .Release.Name (printf "%s-limbo" .Release.Name) (contains "limbo" .Release.Name) | trunc 55 | trimSuffix "-" -}}
{{- end -}}

{{/* Includes the namespace, so that two releases with the same name do not share a ClusterRole. */}}
{{- define "limbo.globalName" -}}
{{ .Release.Namespace }}:{{ include "limbo.name" . }}
{{- end -}}

{{- define "limbo.selector" -}}
app.kubernetes.io/name: limbo
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "limbo.labels" -}}
{{ include "limbo.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* OpenShift refuses a pod whose IDs are outside its namespace's range. It assigns those that are left out. */}}
{{- define "limbo.podSecurityContext" -}}
{{- $context := deepCopy .Values.podSecurityContext -}}
{{- if .Capabilities.APIVersions.Has "security.openshift.io/v1" -}}
  {{- range list "runAsUser" "runAsGroup" "fsGroup" -}}
    {{- if eq (get $context . | int) 10001 -}}
      {{- $_ := unset $context . -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- toYaml $context -}}
{{- end -}}

{{/* 40% of a volume's size. The rest is for the inventory, the audit log and SQLite's journal. */}}
{{- define "limbo.historySize" -}}
{{- $units := dict "" 1 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 -}}
{{- $unit := regexFind "[A-Za-z]*$" . -}}
{{- $mebibytes := divf (mulf (trimSuffix $unit .) (get $units $unit | default 0) 0.4) $units.Mi | int -}}
{{- if lt $mebibytes 1 -}}
  {{- fail (printf "persistence.size is %q. Set it to a size such as 5Gi or 500Mi." .) -}}
{{- end -}}
{{- $mebibytes }}Mi
{{- end -}}

{{/* The config file: .Values.config, plus the settings that other values imply. */}}
{{- define "limbo.config" -}}
{{- $config := deepCopy .Values.config -}}
{{- if and .Values.persistence.enabled (not .Values.scaleOut.enabled) -}}
  {{- $fitting := dict "history_size" (include "limbo.historySize" .Values.persistence.size) -}}
  {{- $_ := set $config "retention" (merge ($config.retention | default dict) $fitting) -}}
{{- end -}}
{{- $clusters := $config.clusters | default (list (dict "name" .Values.clusterName)) -}}
{{- range $clusters -}}
  {{- if not .kubeconfig -}}
    {{- if not $.Values.rbac.secrets -}}
      {{- $given := .exclude | default list -}}
      {{- $_ := set . "exclude" (append (kindIs "string" $given | ternary (list $given) $given) "secrets" | uniq) -}}
    {{- end -}}
    {{- if $.Values.remediation.impersonate -}}
      {{- $_ := set . "impersonate" true -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- toYaml (set $config "clusters" $clusters) -}}
{{- end -}}

{{/*
RBAC rules for every kind. Takes (list $ verbs). RBAC cannot express "everything except Secrets", because the group "*"
includes the core group. So without rbac.secrets, the rules list each core kind and each other group that exists now.
*/}}
{{- define "limbo.everyKind" -}}
{{- $top := first . -}}
{{- $verbs := last . | toJson -}}
{{- if $top.Values.rbac.secrets -}}
- apiGroups: ["*"]
  resources: ["*"]
  verbs: {{ $verbs }}
{{- else -}}
{{- $groups := $top.Values.rbac.extraGroups -}}
{{- range $top.Capabilities.APIVersions -}}
  {{- $groups = append $groups (splitList "/" . | first) -}}
{{- end -}}
- apiGroups: [""]
  resources:
    - componentstatuses
    - configmaps
    - endpoints
    - events
    - limitranges
    - namespaces
    - nodes
    - persistentvolumeclaims
    - persistentvolumes
    - pods
    - podtemplates
    - replicationcontrollers
    - resourcequotas
    - serviceaccounts
    - services
  verbs: {{ $verbs }}
- apiGroups: {{- without (concat $groups (list "apiregistration.k8s.io")) "v1" | uniq | sortAlpha | toYaml | nindent 4 }}
  resources: ["*"]
  verbs: {{ $verbs }}
{{- end -}}
{{- end -}}
