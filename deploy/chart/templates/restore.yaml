{{- with .Values.restore.from }}
{{- $name := include "nxkv.name" $ }}
{{- $isBackup := hasPrefix "/backups/" . }}
{{- if and $isBackup (not $.Values.backup.claim) }}{{ fail "restore.from is a backup, so set backup.claim" }}{{ end }}
{{- if ge (int $.Values.restore.pod) (int $.Values.replicas) }}{{ fail "restore.pod must be less than replicas" }}{{ end -}}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}-restore-{{ list $.Values $.Chart.Version | toJson | sha256sum | trunc 8 }}
  labels: {{- include "nxkv.labels" (list $ "restore") | nindent 4 }}
spec:
  backoffLimit: 2
  template:
    metadata: {{- include "nxkv.podMetadata" (list $ "restore") | nindent 6 }}
    spec:
      {{- include "nxkv.pod" $ | nindent 6 }}
      restartPolicy: Never
      # It keeps off the host of a node that is still stopping, which may have the volume open.
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {{- include "nxkv.selector" (list $ "node") | nindent 18 }}
      containers:
        - {{- include "nxkv.container" $ | nindent 10 }}
          args:
            - restore
            - {{ quote . }}
            - --data-dir=/data/{{ $.Values.storage.directory }}
            - --peer-listen={{ $.Values.listenHost }}:7601
          resources: {{- toYaml $.Values.resources | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /data}
            {{- if $isBackup }}
            - {name: backups, mountPath: /backups, readOnly: true}
            {{- end }}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: data-{{ $name }}-{{ int $.Values.restore.pod }}}
        {{- if $isBackup }}
        - name: backups
          persistentVolumeClaim: {claimName: {{ quote $.Values.backup.claim }}}
        {{- end }}
{{- end }}
