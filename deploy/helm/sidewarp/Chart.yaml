apiVersion: v2
name: sidewarp
description: A server for attention and embedding lookups, as replicas or as shards
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
