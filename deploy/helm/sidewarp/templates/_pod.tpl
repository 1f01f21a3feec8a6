{{/* All that differs by GPU vendor. AMD's runtime compiles its copy kernels in /tmp at start. */}}
{{- define "sidewarp.vendors" -}}
none: {image: cpu}
nvidia: {image: cuda, device: cuda, resource: nvidia.com/gpu}
amd: {image: rocm, device: hip, resource: amd.com/gpu, writesTmp: true}
{{- end }}

{{/* The flags that follow from values other than `flags`. Those that are "" are not passed. */}}
{{- define "sidewarp.ownFlags" -}}
{{- $vendor := get (include "sidewarp.vendors" . | fromYaml) .Values.gpu.vendor -}}
{{- $shards := eq .Values.mode "shards" -}}
{{- $devices := list -}}
{{- if $vendor.device -}}
  {{- range until (int .Values.gpu.count) -}}
    {{- $devices = append $devices (printf "%s:%d" $vendor.device .) -}}
  {{- end -}}
{{- end -}}
{{- $models := list -}}
{{- range $name, $path := .Values.models.files -}}
  {{- $models = append $models (printf "%s=/models/%s" $name $path) -}}
{{- end -}}
{{- /* gRPC takes 0.0.0.0 for IPv6 too. The HTTP server does not, so it gets the pod's address. */ -}}
listen: 0.0.0.0:7410
advertise: $(POD_IP):7410
metrics: $(POD_IP):7411
devices: {{ join "," $devices | default "cpu" }}
model: {{ join "," $models | quote }}
data-dir: "{{ if $shards }}/data{{ end }}"
drain-seconds: "{{ .Values.drainSeconds }}"
drain-delay-seconds: "{{ .Values.drainDelaySeconds }}"
max-connection-age-seconds: "{{ if not $shards }}{{ .Values.maxConnectionAgeSeconds }}{{ end }}"
tls-cert: "{{ if .Values.tls.secret }}/secrets/tls/tls.crt{{ end }}"
tls-key: "{{ if .Values.tls.secret }}/secrets/tls/tls.key{{ end }}"
tls-client-ca: "{{ if .Values.tls.mutual }}/secrets/tls/ca.crt{{ end }}"
token-file: "{{ if .Values.tokens.secret }}/secrets/tokens/{{ .Values.tokens.key }}{{ end }}"
metrics-token: "{{ if .Values.monitoring.tokenKey }}true{{ end }}"
{{- end }}

{{- define "sidewarp.container" -}}
{{- $vendor := get (include "sidewarp.vendors" . | fromYaml) .Values.gpu.vendor -}}
{{- $resources := deepCopy (.Values.resources | default dict) -}}
{{- if $vendor.device -}}
  {{- $gpus := dict (.Values.gpu.resource | default $vendor.resource) .Values.gpu.count -}}
  {{- $resources = merge $resources (dict "limits" $gpus) -}}
{{- end -}}
name: sidewarp
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default (print .Chart.AppVersion "-" $vendor.image) }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
command: [sidewarp-server]
args:
  {{- range $flag, $value := include "sidewarp.ownFlags" . | fromYaml }}
  {{- if $value }}
  - {{ printf "--%s=%s" $flag $value | quote }}
  {{- end }}
  {{- end }}
  {{- /* Printed as it is, a million would become 1e+06. */}}
  {{- range $flag, $value := .Values.flags }}
  - {{ printf "--%s=%s" $flag (kindIs "string" $value | ternary $value (toJson $value)) | quote }}
  {{- end }}
env:
  - name: POD_IP
    valueFrom: {fieldRef: {fieldPath: status.podIP}}
ports:
  - {name: grpc, containerPort: 7410}
  - {name: metrics, containerPort: 7411}
{{- /* Over HTTP, since the kubelet's gRPC probes cannot speak TLS. */}}
startupProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 1
  failureThreshold: {{ int .Values.startupSeconds }}
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 2
  timeoutSeconds: 2
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 10
  timeoutSeconds: 5
resources: {{ toJson $resources }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
volumeMounts:
  {{- if $vendor.writesTmp }}
  - {name: tmp, mountPath: /tmp}
  {{- end }}
  {{- if eq .Values.mode "shards" }}
  - {name: data, mountPath: /data}
  {{- end }}
  {{- if .Values.models.volume }}
  - {name: models, mountPath: /models, readOnly: true}
  {{- end }}
  {{- /* Whole folders, since a subPath would not follow its Secret. */}}
  {{- if .Values.tls.secret }}
  - {name: tls, mountPath: /secrets/tls, readOnly: true}
  {{- end }}
  {{- if .Values.tokens.secret }}
  - {name: tokens, mountPath: /secrets/tokens, readOnly: true}
  {{- end }}
{{- end }}

{{- define "sidewarp.pod" -}}
metadata:
  labels:
    {{- include "sidewarp.selector" . | nindent 4 }}
    {{- with .Values.podLabels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  {{- with .Values.podAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  automountServiceAccountToken: false
  {{- /* The server reads SIDEWARP_* variables, and a Service's name could make some. */}}
  enableServiceLinks: false
  terminationGracePeriodSeconds: {{ add .Values.drainDelaySeconds .Values.drainSeconds 10 }}
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    fsGroup: 65532
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: {type: RuntimeDefault}
    {{- with .Values.supplementalGroups }}
    supplementalGroups: {{ toJson . }}
    {{- end }}
  {{- with .Values.image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ quote . }}
    {{- end }}
  {{- end }}
  {{- with .Values.placement }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
  containers:
    - {{ include "sidewarp.container" . | indent 6 | trim }}
  volumes:
    {{- if (get (include "sidewarp.vendors" . | fromYaml) .Values.gpu.vendor).writesTmp }}
    - {name: tmp, emptyDir: {}}
    {{- end }}
    {{- with .Values.models.volume }}
    - {{ merge (dict "name" "models") . | toJson }}
    {{- end }}
    {{- with .Values.tls.secret }}
    - {name: tls, secret: {secretName: {{ quote . }}, defaultMode: 0440}}
    {{- end }}
    {{- with .Values.tokens.secret }}
    - {name: tokens, secret: {secretName: {{ quote . }}, defaultMode: 0440}}
    {{- end }}
{{- end }}
