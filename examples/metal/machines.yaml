# The infrastructureRef of a MachineDeployment: any worker, by preference one in rack r17.
# A server that is chosen has its first disk overwritten.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: TinkerbellMachineTemplate
metadata:
  name: workers
  namespace: default
spec:
  template:
    spec:
      bootOptions:
        bootMode: netboot
      hardwareAffinity:
        required:
          - labelSelector:
              matchLabels: {role: worker}
        preferred:
          - weight: 50
            hardwareAffinityTerm:
              labelSelector:
                matchLabels: {rack: r17}
---
# The infrastructureRef of a single Machine, on the Hardware that it names.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: TinkerbellMachine
metadata:
  name: login
  namespace: default
spec:
  hardwareName: server-01
  bootOptions:
    bootMode: netboot
