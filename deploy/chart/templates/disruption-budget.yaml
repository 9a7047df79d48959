apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "nxkv.name" . }}
  labels: {{- include "nxkv.labels" (list . "node") | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "nxkv.selector" (list . "node") | nindent 6 }}
