# A Kubernetes Job that works on flash, and saves its result in a claim. It needs no grant.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: results}
spec:
  storageClassName: warren
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 100Mi}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: count}
spec:
  template:
    metadata:
      annotations:
        warren.internal/dw: |
          #DW jobdw type=xfs capacity=500MiB name=scratch
          #DW copy_out source=$DW_JOB_scratch/total destination=/data/runs/$JOB_ID/
    spec:
      restartPolicy: Never
      securityContext:
        runAsUser: 1000
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: work
          image: busybox
          command: [sh, -c, 'cd "$DW_JOB_scratch" && seq 100000 >numbers && wc -l <numbers >total']
          volumeMounts: [{name: results, mountPath: /data}]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      volumes: [{name: results, persistentVolumeClaim: {claimName: results}}]
