# Three nodes for development, without TLS or tokens. docs/containers.md shows how to use them.
# A node's Redis and Sentinel ports have the same numbers inside and out, as it announces only one.
name: nxkv

x-container: &container
  build: {context: .., dockerfile: deploy/Containerfile}
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-node: &node
  <<: *container
  restart: unless-stopped
  # A clean stop may take a snapshot, which spares the next start a long replay of the log.
  stop_grace_period: 2m
  healthcheck:
    # A linearizable read through this node.
    test: [CMD, nxkv, scan, --limit=1, --timeout=2s, "nxkv-health:"]
    interval: 5s
    start_period: 1m

x-settings: &settings
  NXKV_INSECURE: "1"
  NXKV_JOIN: nxkv1:7601,nxkv2:7601,nxkv3:7601

services:
  nxkv1:
    <<: *node
    environment:
      <<: *settings
      NXKV_ENDPOINTS: nxkv1:7401
      NXKV_ADVERTISE_HOST: ${NXKV_ADVERTISE_HOST:-nxkv1}
      NXKV_REDIS_LISTEN: 0.0.0.0:7501
      NXKV_SENTINEL_LISTEN: 0.0.0.0:7801
    ports: ["127.0.0.1:7401:7401", "127.0.0.1:7501:7501", "127.0.0.1:7701:7701", "127.0.0.1:7801:7801"]
    volumes: ["data1:/data"]

  nxkv2:
    <<: *node
    environment:
      <<: *settings
      NXKV_ENDPOINTS: nxkv2:7401
      NXKV_ADVERTISE_HOST: ${NXKV_ADVERTISE_HOST:-nxkv2}
      NXKV_REDIS_LISTEN: 0.0.0.0:7502
      NXKV_SENTINEL_LISTEN: 0.0.0.0:7802
    ports: ["127.0.0.1:7402:7401", "127.0.0.1:7502:7502", "127.0.0.1:7702:7701", "127.0.0.1:7802:7802"]
    volumes: ["data2:/data"]

  nxkv3:
    <<: *node
    environment:
      <<: *settings
      NXKV_ENDPOINTS: nxkv3:7401
      NXKV_ADVERTISE_HOST: ${NXKV_ADVERTISE_HOST:-nxkv3}
      NXKV_REDIS_LISTEN: 0.0.0.0:7503
      NXKV_SENTINEL_LISTEN: 0.0.0.0:7803
    ports: ["127.0.0.1:7403:7401", "127.0.0.1:7503:7503", "127.0.0.1:7703:7701", "127.0.0.1:7803:7803"]
    volumes: ["data3:/data"]

  # Runs at every `up`, and ends once the cluster serves. It founds one only the first time.
  init:
    <<: *container
    command: [cluster, init, --if-needed, --marker=/data/founded, --timeout=5m]
    environment:
      NXKV_ENDPOINTS: nxkv1:7401,nxkv2:7401,nxkv3:7401
    depends_on: [nxkv1, nxkv2, nxkv3]
    volumes: ["init:/data"]

volumes:
  data1:
  data2:
  data3:
  init:
