# NVIDIA's driver and the programs around it, with the default images, on each node whose feature
# labels show one of NVIDIA's GPUs. Apply ../features too.
apiVersion: nvidia.com/v1
kind: ClusterPolicy
metadata:
  name: gpus
spec:
  psa:
    enabled: true
  driver:
    # A new driver goes to one node at a time, once its training pods have had two hours to end.
    upgradePolicy:
      autoUpgrade: true
      maxParallelUpgrades: 1
      waitForCompletion:
        podSelector: kind=training
        timeoutSeconds: 7200
