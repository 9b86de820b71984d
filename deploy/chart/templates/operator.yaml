{{- $mounts := include "warren.mounts" . }}
{{- $arguments := list "operator" (print "--namespace=" .Release.Namespace) (print "--image=" (replace "$" "$$" .Values.image)) (print "--webhook-address=[::]:" (include "warren.webhookPort" .)) (print "--compute-mounts=" $mounts) (print "--server-mounts=" $mounts "/servers") -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: warren-operator
  namespace: {{ quote .Release.Namespace }}
  labels: { app.kubernetes.io/name: warren-operator }
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: warren-operator }
  template:
    metadata:
      labels: { app.kubernetes.io/name: warren-operator }
    spec:
      serviceAccountName: warren-operator
      containers:
        - {{ include "warren.container" (list . $arguments "64Mi") | indent 10 | trim }}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            runAsGroup: 65534
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                labelSelector:
                  matchLabels: { app.kubernetes.io/name: warren-operator }
                topologyKey: kubernetes.io/hostname
      nodeSelector: { kubernetes.io/os: linux }
      tolerations:
        - { key: cray.nnf.node, operator: Exists }
