# Sidewarp beside an app, which reaches it through shared memory (Kubernetes 1.29 or later). The
# two share one folder, for the sockets, and nothing else. The same pod serves in a Deployment.
apiVersion: batch/v1
kind: Job
metadata:
  name: app-with-sidewarp
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
        # Both containers join this group and the sockets belong to it, so their users may differ.
        fsGroup: 65532
      volumes:
        - name: sidewarp
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
        # Only for AMD's runtime, which compiles its copy kernels in /tmp at start.
        - name: tmp
          emptyDir: {}
      initContainers:
        - name: sidewarp
          # This makes it a sidecar: the app starts once it is ready, and it stops after the app.
          restartPolicy: Always
          # For a GPU, take the image 0.1.0-cuda or 0.1.0-rocm, --devices=cuda:0 or hip:0, and the
          # limit nvidia.com/gpu: 1 or amd.com/gpu: 1. The app needs no GPU of its own.
          image: sidewarp:0.1.0-cpu
          command: [sidewarp-server]
          args:
            - --devices=cpu
            - --listen=unix:/run/sidewarp/socket
            - --socket-mode=660
            - --metrics=$(POD_IP):7411
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          ports:
            - {name: sidewarp-http, containerPort: 7411}
          startupProbe:
            httpGet: {path: /readyz, port: sidewarp-http}
            periodSeconds: 1
            failureThreshold: 600
          livenessProbe:
            httpGet: {path: /healthz, port: sidewarp-http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 2}
            limits: {memory: 8Gi}
          securityContext:
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: sidewarp, mountPath: /run/sidewarp}
            - {name: tmp, mountPath: /tmp}
      containers:
        # Put yours here. This one makes lookups for a second, checks them and prints the figures.
        - name: app
          image: sidewarp:0.1.0-cpu
          command: [sidewarp, bench, lookup, --rows=1000, --seconds=1, --json]
          env:
            - {name: SIDEWARP_ADDRESS, value: "unix:/run/sidewarp/socket"}
          securityContext:
            runAsUser: 1000
            runAsGroup: 1000
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: sidewarp, mountPath: /run/sidewarp}
