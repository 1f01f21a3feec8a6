apiVersion: v1
kind: Service
metadata:
  {{- include "sidewarp.metadata" . | nindent 2 }}
spec:
  {{- /* Behind one address, all of a client's calls would go to one pod. */}}
  clusterIP: None
  {{- /* A shard has no substitute, and a name that is missing for a moment stays so in caches. */}}
  publishNotReadyAddresses: {{ eq .Values.mode "shards" }}
  selector:
    {{- include "sidewarp.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: 7410, targetPort: grpc}
    - {name: metrics, port: 7411, targetPort: metrics}
