{{/* A StatefulSet adds 11 characters to its name in a label, which may have 63. */}}
{{- define "sidewarp.name" -}}
{{- $name := contains "sidewarp" .Release.Name | ternary .Release.Name (print .Release.Name "-sidewarp") -}}
{{- $name | replace "." "-" | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{- define "sidewarp.selector" -}}
app.kubernetes.io/name: sidewarp
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "sidewarp.metadata" -}}
name: {{ include "sidewarp.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "sidewarp.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "sidewarp.monitoringMetadata" -}}
{{ include "sidewarp.metadata" . }}
{{- with .Values.monitoring.labels }}
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* What clients connect to. */}}
{{- define "sidewarp.target" -}}
{{- $name := include "sidewarp.name" . -}}
{{- $service := printf "%s.%s.svc:7410" $name .Release.Namespace -}}
{{- if eq .Values.mode "replicas" -}}
  dns:///{{ $service }}
{{- else -}}
  {{- range $shard := until (int .Values.count) -}}
    {{ if $shard }},{{ end }}{{ $name }}-{{ $shard }}.{{ $service }}
  {{- end -}}
{{- end -}}
{{- end }}
