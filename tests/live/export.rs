//! What real receivers get from the agent.
