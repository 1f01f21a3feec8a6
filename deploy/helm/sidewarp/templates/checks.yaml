{{- /* Rules between values, which the schema could state but not explain. */}}
{{- $shards := eq .Values.mode "shards" }}
{{- if and $shards .Values.autoscaling.enabled }}
  {{- fail "autoscaling.enabled is for replicas: a model is split over a fixed number of shards" }}
{{- end }}
{{- if and $shards .Values.models.files }}
  {{- fail "models.files is for replicas: a client splits a model and loads it into the shards" }}
{{- end }}
{{- if and .Values.models.files (not .Values.models.volume) }}
  {{- fail "models.files needs models.volume, which holds them" }}
{{- end }}
{{- if gt (int .Values.autoscaling.min) (int .Values.autoscaling.max) }}
  {{- fail "autoscaling.min must not be above autoscaling.max" }}
{{- end }}
{{- if and .Values.tls.mutual (not .Values.tls.secret) }}
  {{- fail "tls.mutual needs tls.secret" }}
{{- end }}
{{- if and .Values.monitoring.tokenKey (not .Values.tokens.secret) }}
  {{- fail "monitoring.tokenKey needs tokens.secret" }}
{{- end }}
{{- if and .Values.gpu.resource (eq .Values.gpu.vendor "none") }}
  {{- fail "gpu.resource needs gpu.vendor" }}
{{- end }}
{{- range $flag, $_ := include "sidewarp.ownFlags" . | fromYaml }}
  {{- if hasKey $.Values.flags $flag }}
    {{- fail (printf "flags.%s is not allowed: the chart sets that flag from its other values" $flag) }}
  {{- end }}
{{- end }}
