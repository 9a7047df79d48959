{{- if .Values.backup.claim -}}
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ include "nxkv.name" . }}-backup
  labels: {{- include "nxkv.labels" (list . "backup") | nindent 4 }}
spec:
  schedule: {{ quote .Values.backup.schedule }}
  concurrencyPolicy: Forbid
  suspend: {{ not (empty .Values.restore.from) }}
  jobTemplate:
    metadata:
      labels: {{- include "nxkv.selector" (list . "backup") | nindent 8 }}
    spec:
      backoffLimit: 2
      activeDeadlineSeconds: {{ int .Values.backup.deadlineSeconds }}
      template:
        metadata: {{- include "nxkv.podMetadata" (list . "backup") | nindent 10 }}
        spec:
          {{- include "nxkv.pod" . | nindent 10 }}
          restartPolicy: Never
          containers:
            - {{- include "nxkv.container" . | nindent 14 }}
              args: [backup, /backups, --keep={{ int .Values.backup.keep }}]
              env: {{- include "nxkv.jobEnv" . | nindent 16 }}
              resources: {{- toYaml .Values.jobResources | nindent 16 }}
              volumeMounts:
                - {name: backups, mountPath: /backups}
                {{- if not .Values.insecure }}
                - {name: secrets, mountPath: /secrets, readOnly: true}
                {{- end }}
          volumes:
            - name: backups
              persistentVolumeClaim: {claimName: {{ quote .Values.backup.claim }}}
            {{- if not .Values.insecure }}
            {{- $token := list . (include "nxkv.tokenSecret" .) "admin.token" }}
            {{- with .Values.backup.tokenSecret }}{{ $token = list $ (quote .) "token" }}{{ end }}
            - {{- include "nxkv.jobSecrets" $token | nindent 14 }}
            {{- end }}
{{- end }}
