{{- $name := include "nxkv.name" . }}
{{- $selector := include "nxkv.selector" (list . "node") }}
{{- $scheme := ternary "HTTP" "HTTPS" .Values.insecure }}
{{- /* The listen addresses hold no pod's IP address, and members know each other by name. */}}
{{- $env := dict
  "NXKV_DATA_DIR" (printf "/data/%s" .Values.storage.directory)
  "NXKV_LISTEN" (printf "%s:7401" .Values.listenHost)
  "NXKV_REDIS_LISTEN" (printf "%s:7501" .Values.listenHost)
  "NXKV_PEER_LISTEN" (printf "%s:7601" .Values.listenHost)
  "NXKV_HTTP_LISTEN" (printf "%s:7701" .Values.listenHost)
  "NXKV_JOIN" (include "nxkv.addresses" (list . 7601))
  "NXKV_ENDPOINTS" (include "nxkv.addresses" (list . 7401))
}}
{{- if .Values.insecure }}
{{- $_ := set $env "NXKV_INSECURE" true }}
{{- else }}
{{- $env = merge $env (dict
  "NXKV_TLS_CERT" "/secrets/tls.crt"
  "NXKV_TLS_KEY" "/secrets/tls.key"
  "NXKV_PEER_CA" "/secrets/ca.crt"
  "NXKV_TLS_CA" "/secrets/ca.crt"
  "NXKV_TOKEN_FILE" "/secrets/client.token"
  "NXKV_ADMIN_TOKEN_FILE" "/secrets/admin.token"
) }}
{{- end }}
{{- if .Values.sentinel.enabled }}
{{- $env = merge $env (dict
  "NXKV_SENTINEL_LISTEN" (printf "%s:7801" .Values.listenHost)
  "NXKV_SENTINEL_NAME" .Values.sentinel.name
  "NXKV_SENTINEL_OPEN" (toString .Values.sentinel.open)
  "NXKV_ADVERTISE_HOST" (printf "$(POD_NAME).%s" (include "nxkv.domain" .))
) }}
{{- end }}
{{- range $key, $value := .Values.env }}
{{- if hasKey $env $key }}{{ fail (printf "env.%s is set by the chart" $key) }}{{ end }}
{{- /* A values file's numbers are floats, and a large one would be written with an exponent. */}}
{{- $_ := set $env $key (ternary (int64 $value) $value (kindIs "float64" $value)) }}
{{- end -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "nxkv.labels" (list . "node") | nindent 4 }}
spec:
  # Two clusters would hand out the same locks, so no node runs during a restore.
  replicas: {{ if .Values.restore.from }}0{{ else }}{{ .Values.replicas }}{{ end }}
  serviceName: {{ $name }}-nodes
  # No pod is ready without a majority, so none may wait for another to be.
  podManagementPolicy: Parallel
  minReadySeconds: {{ int .Values.minReadySeconds }}
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    metadata: {{- include "nxkv.podMetadata" (list . "node") | nindent 6 }}
    spec:
      {{- include "nxkv.pod" . | nindent 6 }}
      # A clean stop may take a snapshot, which spares the next start a long replay of the log.
      terminationGracePeriodSeconds: 120
      {{- if eq .Values.antiAffinity "required" }}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {{- $selector | nindent 18 }}
      {{- else if eq .Values.antiAffinity "preferred" }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- $selector | nindent 20 }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- $selector | nindent 14 }}
      containers:
        - {{- include "nxkv.container" . | nindent 10 }}
          args: [serve]
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            {{- range $key, $value := $env }}
            - {name: {{ quote $key }}, value: {{ quote $value }}}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 7401}
            - {name: redis, containerPort: 7501}
            - {name: peer, containerPort: 7601}
            - {name: http, containerPort: 7701}
            {{- if .Values.sentinel.enabled }}
            - {name: sentinel, containerPort: 7801}
            {{- end }}
          # No port is open until the state is loaded.
          startupProbe:
            httpGet: {path: /livez, port: http, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: {{ div .Values.startupSeconds 2 }}
          # A restart does not bring back a quorum, so this does not ask for one.
          livenessProbe:
            httpGet: {path: /livez, port: http, scheme: {{ $scheme }}}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # Three failures outlast an election.
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 3
          resources: {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /data}
            {{- if not .Values.insecure }}
            - {name: secrets, mountPath: /secrets, readOnly: true}
      volumes:
        - name: secrets
          projected:
            defaultMode: 0440
            sources:
              - secret:
                  name: {{ include "nxkv.tlsSecret" . }}
                  items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}, {key: ca.crt, path: ca.crt}]
              - secret:
                  name: {{ include "nxkv.tokenSecret" . }}
                  items: [{key: client.token, path: client.token}, {key: admin.token, path: admin.token}]
            {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote .Values.storage.size }}}
