{{- if eq .Values.mode "replicas" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "sidewarp.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ int .Values.count }}
  {{- end }}
  minReadySeconds: {{ int .Values.minReadySeconds }}
  progressDeadlineSeconds: {{ add .Values.startupSeconds .Values.minReadySeconds 600 }}
  strategy:
    {{- /* With GPUs an old pod may go first, since a new one may be waiting for its GPU. */}}
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: {{ eq .Values.gpu.vendor "none" | ternary 0 1 }}
  selector:
    matchLabels:
      {{- include "sidewarp.selector" . | nindent 6 }}
  template:
    {{- include "sidewarp.pod" . | nindent 4 }}
{{- end }}
