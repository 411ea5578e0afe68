//! What only the test VM may do or is sure to have: a whole host, version 2 cgroups, and huge pages everywhere.
