{{- /* For the pods of clients, through envFrom. */ -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "sidewarp.metadata" . | nindent 2 }}
data:
  SIDEWARP_ADDRESS: {{ include "sidewarp.target" . | quote }}
