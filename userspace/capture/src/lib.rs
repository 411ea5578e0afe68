//! The eBPF programs, their probes and their budget.
