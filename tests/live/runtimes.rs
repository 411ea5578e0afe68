//! Node, Python, and runtimes that give no names.
