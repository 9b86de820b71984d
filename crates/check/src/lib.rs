//! Checking manifests and job scripts with no cluster. Internal to warren: nothing here is a stable interface.
