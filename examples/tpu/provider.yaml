# First: kubectl create secret generic google --from-file=key=service-account.json
apiVersion: gcp.jet.crossplane.io/v1alpha1
kind: ProviderConfig
metadata:
  name: default
spec:
  projectID: my-project
  credentials:
    source: Secret
    secretRef: {namespace: default, name: google, key: key}
