# The infrastructureRef of a Cluster. It waits until Cluster API has made that Cluster its owner.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: TinkerbellCluster
metadata:
  name: site
  namespace: default
spec:
  controlPlaneEndpoint:
    host: 192.0.2.10
    port: 6443
  imageLookupBaseRegistry: registry.example/images
  imageLookupOSDistro: ubuntu
  imageLookupOSVersion: "24.04"
