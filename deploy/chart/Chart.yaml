apiVersion: v2
name: nxkv
description: SETNX that survives failover, as a Raft-replicated key-value store
type: application
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.28.0-0"
