{{- if or (has "storage" .Values.families) (has "features" .Values.families) }}
{{- $pool := .Values.pool }}
{{- $mounts := include "warren.mounts" . }}
{{- $kubelet := .Values.kubeletDir | default "/var/lib/kubelet" }}
{{- $place := regexReplaceAll ",[^,/]*=[^,/]*$" $pool "" }}
{{- $kind := $place | splitList ":" | first }}
{{- $folder := trimPrefix (print $kind ":") $place }}
{{- $hasDrives := has $kind (list "lvm" "nvme") }}

{{- /* Each is a name, the machine's path, the container's path, and the propagation of mounts. */}}
{{- $shared := list (list "host" "/" "/.host" "HostToContainer") (list "dev" "/dev" "/dev" "None") (list "mounts" $mounts $mounts "Bidirectional") }}
{{- if has $kind (list "file" "dir") }}
  {{- if or (not (isAbs $folder)) (eq (clean $folder) "/") (has ".." (splitList "/" $folder)) }}
    {{- fail (printf "the pool needs a whole path with no .. in it, as in %s:/var/lib/warren/pool" $kind) }}
  {{- end }}
  {{- $shared = append $shared (list "pool" $folder $folder "Bidirectional") }}
{{- else if and $hasDrives (regexMatch ":." $place) }}
  {{- range list (list "run-warren" "/run/warren") (list "run-lvm" "/run/lvm") (list "lock-lvm" "/run/lock/lvm") (list "etc-lvm" "/etc/lvm") (list "run-udev" "/run/udev") }}
    {{- $shared = append $shared (list (first .) (last .) (last .) "HostToContainer") }}
  {{- end }}
{{- else if ne $place "null" }}
  {{- fail "the pool has to be file:DIR, dir:DIR, lvm:VG, nvme:DEVICE,... or null" }}
{{- end }}
{{- $shared = append $shared (list "kubelet" $kubelet $kubelet "Bidirectional") }}
{{- $arguments := list "agent" "--node=$(NODE_NAME)" (print "--pool=" (replace "$" "$$" $pool)) "--host-root=/.host" (print "--kubelet-dir=" $kubelet) -}}

apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: warren-agent
  namespace: {{ quote .Release.Namespace }}
  labels: { app.kubernetes.io/name: warren-agent }
spec:
  updateStrategy:
    rollingUpdate: { maxUnavailable: 10% }
  selector:
    matchLabels: { app.kubernetes.io/name: warren-agent }
  template:
    metadata:
      labels: { app.kubernetes.io/name: warren-agent }
    spec:
      serviceAccountName: warren-agent
      priorityClassName: system-node-critical
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      hostIPC: {{ $hasDrives }}
      hostPID: true
      containers:
        - {{ include "warren.container" (list . $arguments "32Mi") | indent 10 | trim }}
          securityContext: { privileged: true, runAsUser: 0 }
          volumeMounts:
            {{- range $shared }}
            - { name: {{ first . }}, mountPath: {{ index . 2 | toJson }}, mountPropagation: {{ last . }} }
            {{- end }}
      volumes:
        {{- range $shared }}
        - { name: {{ first . }}, hostPath: { path: {{ index . 1 | toJson }}, type: DirectoryOrCreate } }
        {{- end }}
      nodeSelector:
        kubernetes.io/os: linux
        {{- range $key, $value := omit .Values.nodeSelector "kubernetes.io/os" }}
        {{ toJson $key }}: {{ toString $value | toJson }}
        {{- end }}
      tolerations:
        {{- if .Values.nodeSelector }}
        - { operator: Exists }
        {{- else }}
        - { key: cray.nnf.node, operator: Exists }
        - { key: cray.nnf.node.drain, operator: Exists }
        - { key: nvidia.com/gpu, operator: Exists }
        - { key: google.com/tpu, operator: Exists }
        {{- end }}
{{- end }}
