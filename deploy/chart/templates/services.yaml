{{- $name := include "nxkv.name" . }}
{{- $labels := include "nxkv.labels" (list . "node") }}
{{- $selector := include "nxkv.selector" (list . "node") -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  selector: {{- $selector | nindent 4 }}
  ports:
    - {name: grpc, port: 7401, targetPort: grpc}
    - {name: redis, port: 7501, targetPort: redis}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-nodes
  labels: {{- $labels | nindent 4 }}
spec:
  clusterIP: None
  # The nodes must find each other in order to become ready.
  publishNotReadyAddresses: true
  selector: {{- $selector | nindent 4 }}
  ports:
    - {name: grpc, port: 7401, targetPort: grpc}
    - {name: redis, port: 7501, targetPort: redis}
    - {name: peer, port: 7601, targetPort: peer}
    - {name: http, port: 7701, targetPort: http}
{{- if .Values.sentinel.enabled }}
    - {name: sentinel, port: 7801, targetPort: sentinel}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-sentinel
  labels: {{- $labels | nindent 4 }}
spec:
  selector: {{- $selector | nindent 4 }}
  ports:
    - {name: sentinel, port: 7801, targetPort: sentinel}
{{- end }}
