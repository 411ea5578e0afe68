//! The agent, on a cgroup that the test makes.
