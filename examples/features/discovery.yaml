# Has warren's agents label their nodes. Deleting it takes the labels off again.
apiVersion: nfd.kubernetes.io/v1
kind: NodeFeatureDiscovery
metadata:
  name: features
  namespace: default
spec:
  prunerOnDelete: true
  workerConfig:
    configData: |
      sources:
        pci:
          # Network cards too, besides the default's display cards and accelerators.
          deviceClassWhitelist: ["02", "03", "0b40", "12"]
