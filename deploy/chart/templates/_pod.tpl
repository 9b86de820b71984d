{{- /* `helm upgrade --reuse-values` takes an earlier chart's defaults, which may lack these. */}}
{{- define "warren.mounts" }}{{ .Values.mounts | default "/mnt/nnf" }}{{ end }}
{{- define "warren.webhookPort" }}{{ .Values.webhookPort | default 9443 }}{{ end }}

{{- /* What the operator's and the agents' containers share. It takes (list $ arguments memory). */}}
{{- define "warren.container" -}}
{{- $values := (first .).Values -}}
name: warren
image: {{ required "name warren's image with --set image=REF" $values.image | toJson }}
command: [warren]
args:
  {{- range index . 1 }}
  - {{ toJson . }}
  {{- end }}
  - --families={{ join "," $values.families }}
  - --metrics-address=[::]:9743
env:
  - { name: POD_NAME, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
  - { name: NODE_NAME, valueFrom: { fieldRef: { fieldPath: spec.nodeName } } }
  - { name: NODE_IP, valueFrom: { fieldRef: { fieldPath: status.hostIP } } }
envFrom:
  - configMapRef: { name: warren-settings, optional: true }
ports:
  - { name: metrics, containerPort: 9743 }
livenessProbe: { httpGet: { path: /healthz, port: metrics }, periodSeconds: 20, timeoutSeconds: 10 }
readinessProbe: { httpGet: { path: /readyz, port: metrics }, periodSeconds: 2, timeoutSeconds: 10 }
resources: { requests: { cpu: 10m, memory: {{ last . }} } }
terminationMessagePath: /tmp/termination-log
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}
