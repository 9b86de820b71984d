# What a scheduler creates for a job. It then moves desiredState on, one state at a time.
apiVersion: dataworkflowservices.github.io/v1alpha2
kind: Workflow
metadata:
  name: example
  namespace: default
spec:
  desiredState: Proposal
  wlmID: by-hand
  jobID: 1
  userID: 1000
  groupID: 1000
  dwDirectives:
    - "#DW jobdw type=xfs capacity=1GiB name=scratch"
