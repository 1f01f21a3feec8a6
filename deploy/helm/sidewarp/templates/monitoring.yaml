{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "sidewarp.monitoringMetadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "sidewarp.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ .Values.monitoring.interval }}
      {{- with .Values.monitoring.tokenKey }}
      authorization:
        credentials: {name: {{ quote $.Values.tokens.secret }}, key: {{ quote . }}}
      {{- end }}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "sidewarp.monitoringMetadata" . | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "sidewarp.name" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "sidewarp.selector" . | nindent 4 }}
    grafana_dashboard: "1"
data:
  sidewarp.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
