# Half as much again as is asked for, and a tmp folder.
#   #DW jobdw type=xfs capacity=1GiB name=scratch profile=roomy
apiVersion: nnf.cray.hpe.com/v1alpha4
kind: NnfStorageProfile
metadata:
  name: roomy
  namespace: nnf-system
data:
  xfsStorage:
    capacityScalingFactor: "1.5"
    commandlines:
      mountCompute: -o noatime,nosuid,nodev $DEVICE $MOUNT_PATH
      postMount:
        - install -d -o $USERID -g $GROUPID $MOUNT_PATH/tmp
---
# Copies with rsync instead of warren's own engine. Each line starts as root.
#   #DW copy_in source=/data/input destination=$DW_JOB_scratch profile=rsync
apiVersion: nnf.cray.hpe.com/v1alpha4
kind: NnfDataMovementProfile
metadata:
  name: rsync
  namespace: nnf-system
data:
  command: setpriv --reuid $UID --regid $GID --clear-groups rsync -a --fsync $SRC $DEST
  statCommand: setpriv --reuid $UID --regid $GID --clear-groups stat -c %F $PATH
  mkdirCommand: setpriv --reuid $UID --regid $GID --clear-groups mkdir -p $PATH
---
# Runs a container beside the job's storage, on a cluster that runs pods.
#   #DW container name=hello profile=hello DW_JOB_work=scratch
apiVersion: nnf.cray.hpe.com/v1alpha4
kind: NnfContainerProfile
metadata:
  name: hello
  namespace: nnf-system
data:
  storages:
    - name: DW_JOB_work
      optional: false
  spec:
    containers:
      - name: main
        image: busybox
        command: [sh, -c, 'id > "$DW_JOB_work/hello"']
