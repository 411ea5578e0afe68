//! Files and lines of managed code, from portable PDBs.
