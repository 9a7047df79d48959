{{- $name := include "nxkv.name" . }}
{{- $labels := include "nxkv.labels" (list . "init") }}
{{- if ne .Values.init.when "never" -}}
# Holds the marker that keeps a second cluster from being founded, so it outlives the release.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}-init
  labels: {{- $labels | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.storage.className }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote .Values.init.size }}}
{{- if and (or .Release.IsInstall (eq .Values.init.when "always")) (not .Values.restore.from) }}
---
# Not a hook: `helm install --wait` runs those once the pods are ready, which takes this job.
apiVersion: batch/v1
kind: Job
metadata:
  # A job cannot be changed, so other values make another.
  name: {{ $name }}-init-{{ list .Values .Chart.Version .Release.Revision | toJson | sha256sum | trunc 8 }}
  labels: {{- $labels | nindent 4 }}
spec:
  backoffLimit: 5
  podFailurePolicy:
    rules:
      # Another try would not change a refusal, or bad input.
      - action: FailJob
        onExitCodes: {operator: In, values: [1, 2]}
  template:
    metadata: {{- include "nxkv.podMetadata" (list . "init") | nindent 6 }}
    spec:
      {{- include "nxkv.pod" . | nindent 6 }}
      restartPolicy: Never
      containers:
        - {{- include "nxkv.container" . | nindent 10 }}
          args: [cluster, init, --if-needed, --marker=/data/founded, --timeout=10m]
          env: {{- include "nxkv.jobEnv" . | nindent 12 }}
          resources: {{- toYaml .Values.jobResources | nindent 12 }}
          volumeMounts:
            - {name: marker, mountPath: /data}
            {{- if not .Values.insecure }}
            - {name: secrets, mountPath: /secrets, readOnly: true}
            {{- end }}
      volumes:
        - name: marker
          persistentVolumeClaim: {claimName: {{ $name }}-init}
        {{- if not .Values.insecure }}
        - {{- include "nxkv.jobSecrets" (list . (include "nxkv.tokenSecret" .) "admin.token") | nindent 10 }}
        {{- end }}
{{- end }}
{{- end }}
