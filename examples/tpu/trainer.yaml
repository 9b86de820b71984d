# One TPU VM, which Google bills for until this is deleted.
apiVersion: tpu.gcp.jet.crossplane.io/v1alpha1
kind: Node
metadata:
  name: trainer
spec:
  forProvider:
    name: trainer
    zone: us-central1-b
    acceleratorType: v3-8
    tensorflowVersion: 2.13.0
  # Gets the TPU's endpoint and port.
  writeConnectionSecretToRef: {namespace: default, name: trainer}
