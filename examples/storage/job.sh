#!/bin/sh
# Sums the files in /data/input on scratch storage. The result lands beneath /data/out.
#   warren up --global /data
#   warren run examples/storage/job.sh

#DW jobdw type=xfs capacity=1GiB name=scratch
#DW copy_in source=/data/input destination=$DW_JOB_scratch
#DW copy_out source=$DW_JOB_scratch/result destination=/data/out/

set -eu
cd "${DW_JOB_scratch:?}"
sha256sum input/* > result
