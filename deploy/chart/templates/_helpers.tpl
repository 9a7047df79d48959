{{/* Cutting a long name short could give two releases the same pods' names. */}}
{{- define "nxkv.name" -}}
{{- $name := ternary .Release.Name (printf "%s-nxkv" .Release.Name) (contains "nxkv" .Release.Name) }}
{{- if gt (len $name) 40 }}{{ fail (printf "%s is longer than 40 characters; use a shorter release name" $name) }}{{ end }}
{{- $name }}
{{- end }}

{{/* Takes the context and a component: node, init, backup or restore. */}}
{{- define "nxkv.selector" -}}
app.kubernetes.io/name: nxkv
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "nxkv.labels" -}}
{{ include "nxkv.selector" . }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{/* A pod's name in this domain leads to its present IP address. */}}
{{- define "nxkv.domain" -}}
{{ include "nxkv.name" . }}-nodes.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{/* Takes the context and a port, and lists every node's address. */}}
{{- define "nxkv.addresses" -}}
{{- $root := first . }}
{{- range $n := until (int $root.Values.replicas) }}
{{- if $n }},{{ end }}{{ include "nxkv.name" $root }}-{{ $n }}.{{ include "nxkv.domain" $root }}:{{ last $ }}
{{- end }}
{{- end }}

{{- define "nxkv.tlsSecret" -}}
{{ .Values.tlsSecret | default (printf "%s-tls" (include "nxkv.name" .)) | quote }}
{{- end }}

{{- define "nxkv.tokenSecret" -}}
{{ .Values.tokenSecret | default (printf "%s-tokens" (include "nxkv.name" .)) | quote }}
{{- end }}

{{/* Takes the context and a component. */}}
{{- define "nxkv.podMetadata" -}}
labels:
  {{- include "nxkv.selector" . | nindent 2 }}
  {{- range $key, $value := (first .).Values.podLabels }}
  {{ $key | quote }}: {{ $value | quote }}
  {{- end }}
{{- with (first .).Values.podAnnotations }}
annotations:
  {{- range $key, $value := . }}
  {{ $key | quote }}: {{ $value | quote }}
  {{- end }}
{{- end }}
{{- end }}

{{/* What every pod's spec has. */}}
{{- define "nxkv.pod" -}}
automountServiceAccountToken: false
# A service called nxkv would add variables that start with NXKV_.
enableServiceLinks: false
securityContext: {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- with .Values.nodeSelector }}
nodeSelector: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.tolerations }}
tolerations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* What every container has. */}}
{{- define "nxkv.container" -}}
name: nxkv
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* The variables of a job that calls the nodes. */}}
{{- define "nxkv.jobEnv" -}}
- {name: NXKV_ENDPOINTS, value: {{ include "nxkv.addresses" (list . 7401) | quote }}}
{{- if not .Values.insecure }}
- {name: NXKV_TLS_CA, value: /secrets/ca.crt}
- {name: NXKV_ADMIN_TOKEN_FILE, value: /secrets/token}
{{- end }}
{{- end }}

{{/* Takes the context, and a token's secret and key. A job never gets the nodes' private key. */}}
{{- define "nxkv.jobSecrets" -}}
name: secrets
projected:
  defaultMode: 0440
  sources:
    - secret:
        name: {{ include "nxkv.tlsSecret" (first .) }}
        items: [{key: ca.crt, path: ca.crt}]
    - secret:
        name: {{ index . 1 }}
        items: [{key: {{ index . 2 }}, path: token}]
{{- end }}
