{{- if eq .Values.mode "shards" }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "sidewarp.metadata" . | nindent 2 }}
spec:
  replicas: {{ int .Values.count }}
  serviceName: {{ include "sidewarp.name" . }}
  podManagementPolicy: Parallel
  minReadySeconds: {{ int .Values.minReadySeconds }}
  selector:
    matchLabels:
      {{- include "sidewarp.selector" . | nindent 6 }}
  template:
    {{- include "sidewarp.pod" . | nindent 4 }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.storage.size }}}
{{- end }}
