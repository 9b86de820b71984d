apiVersion: nfd.k8s-sigs.io/v1alpha1
kind: NodeFeatureRule
metadata:
  name: site
spec:
  rules:
    - name: A kernel of 5 or later, and which
      matchFeatures:
        - feature: kernel.version
          matchExpressions:
            major: {op: Ge, value: ["5"]}
      labels:
        example.com/kernel: "@kernel.version.major"
    - name: How many of NVIDIA's cards there are
      matchFeatures:
        - feature: pci.device
          matchExpressions:
            vendor: {op: In, value: ["10de"]}
            class: {op: InRegexp, value: ["^03"]}
      labelsTemplate: |
        example.com/cards={{ len .pci.device }}
