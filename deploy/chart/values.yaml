# docs/containers.md explains these.

image:
  # Build deploy/Containerfile, and push it to a registry of your own. This name is in none.
  repository: localhost/nxkv
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# 1, 3 or 5. A change also needs `nxkv cluster add` or `nxkv cluster remove`.
replicas: 3

# A secret with tls.crt, tls.key and ca.crt. By default NAME-tls.
tlsSecret: ""
# A secret with client.token and admin.token. By default NAME-tokens.
tokenSecret: ""
# Run with neither: every pod that can reach a node can then read and change everything.
insecure: false

storage:
  # Five times the data limit, which is 4 GiB at first, and 1 GiB more.
  size: 21Gi
  # By default, the cluster's default class.
  className: ""
  # The data directory's name on each volume. Change it only for a restore.
  directory: nxkv

init:
  # When the job that founds the cluster runs: install, always or never.
  when: install
  # The claim for its marker, which is one empty file.
  size: 1Gi

sentinel:
  enabled: true
  # What clients call the master.
  name: mymaster
  # Ask for no token on the Sentinel port.
  open: false

backup:
  # An existing PersistentVolumeClaim. Naming one turns backups on.
  claim: ""
  schedule: "17 * * * *"
  keep: 24
  # A secret whose key `token` is a backup user's token. By default the job has the admin token.
  tokenSecret: ""
  # A run that takes longer is ended, since it holds up the later ones.
  deadlineSeconds: 3600

restore:
  # While this is set, the nodes are stopped and a job restores it into storage.directory:
  # /backups/FILE on backup.claim, or /data/DIRECTORY on the pod's own volume.
  from: ""
  # The number of the pod whose volume gets the data.
  pod: 0

# required, preferred or none: whether two nodes may share a host.
antiAffinity: required
# How long a restarted pod must be ready before an upgrade goes on. Its old IP address has to leave
# the DNS caches first, and CoreDNS keeps one for up to 30 s.
minReadySeconds: 30
# How long a node may take to load its state.
startupSeconds: 1800

clusterDomain: cluster.local
# "[::]" where pods have IPv6 addresses.
listenHost: 0.0.0.0
# Further variables of `nxkv serve`, such as NXKV_ELECTION_TIMEOUT: 1s.
env: {}

resources:
  requests: {cpu: 500m, memory: 1Gi}
jobResources:
  requests: {cpu: 100m, memory: 128Mi}
# Where the platform assigns the ids, as OpenShift does, set the three numbers to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
