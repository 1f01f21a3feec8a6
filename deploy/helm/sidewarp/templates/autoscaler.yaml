{{- if .Values.autoscaling.enabled }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "sidewarp.metadata" . | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "sidewarp.name" . }}}
  minReplicas: {{ int .Values.autoscaling.min }}
  maxReplicas: {{ int .Values.autoscaling.max }}
  metrics:
    - type: Pods
      pods:
        {{- /* The autoscaler reckons in thousandths of a unit, which are too coarse for seconds. */}}
        metric: {name: sidewarp_queue_wait_milliseconds}
        target: {type: AverageValue, averageValue: {{ toJson .Values.autoscaling.queueWaitMilliseconds | quote }}}
  behavior: {{ toJson .Values.autoscaling.behavior }}
{{- end }}
