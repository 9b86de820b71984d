//! What a cluster is doing, and what holds it up. Internal to warren: nothing here is a stable interface.
