"""Every use of torch's private state, and every version switch."""
